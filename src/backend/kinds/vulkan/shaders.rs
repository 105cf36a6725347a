//! The self-tests' compute shaders as SPIR-V 1.0, spelled out so that building ci-orch needs no shader compiler.
//!
//! All have the same declarations, which in GLSL are:
//!
//! ```glsl
//! layout(local_size_x = GROUP) in;
//! layout(binding = 0) buffer Data { uint a[ITEMS], b[ITEMS], out[ITEMS]; };
//! shared uint group[GROUP];
//! ```

use spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, MemoryModel,
    MemorySemantics, Op, Scope, StorageClass,
};

use crate::backend::child::workload::{GROUP, ITEMS, Workload};

/// The shader that does `work`; `None` where it takes no shader.
pub fn module(work: Workload) -> Option<Vec<u32>> {
    let mut shader = ShaderWriter::default();
    let ids = ShaderIds::declare(&mut shader);
    let item = shader.x_of(&ids, ids.global_id);
    let a = shader.value(Op::AccessChain, &[ids.data_word, ids.data, ids.zero, item]);
    let a = shader.value(Op::Load, &[ids.uint, a]);
    let out = |shader: &mut ShaderWriter, at| {
        shader.value(Op::AccessChain, &[ids.data_word, ids.data, ids.two, at])
    };
    match work {
        // out[item] = a[item] + b[item];
        Workload::Add => {
            let b = shader.value(Op::AccessChain, &[ids.data_word, ids.data, ids.one, item]);
            let b = shader.value(Op::Load, &[ids.uint, b]);
            let (sum, to) = (shader.value(Op::IAdd, &[ids.uint, a, b]), out(&mut shader, item));
            shader.add(Op::Store, &[to, sum]);
        }
        // group[local] = a[item]; barrier(); out[item] = group[GROUP - 1 - local];
        Workload::Reverse => {
            let local = shader.x_of(&ids, ids.local_id);
            let own = shader.value(Op::AccessChain, &[ids.group_word, ids.group, local]);
            shader.add(Op::Store, &[own, a]);
            shader.add(Op::ControlBarrier, &[ids.group_scope, ids.group_scope, ids.group_order]);
            let opposite = shader.value(Op::ISub, &[ids.uint, ids.last_of_group, local]);
            let other = shader.value(Op::AccessChain, &[ids.group_word, ids.group, opposite]);
            let (other, to) = (shader.value(Op::Load, &[ids.uint, other]), out(&mut shader, item));
            shader.add(Op::Store, &[to, other]);
        }
        // atomicAdd(out[0], a[item]);
        Workload::AtomicSum => {
            let to = out(&mut shader, ids.zero);
            shader.value(Op::AtomicIAdd, &[ids.uint, to, ids.device_scope, ids.zero, a]);
        }
        Workload::Copy | Workload::AddFromSpirv | Workload::Channel | Workload::Pipe => return None,
    }
    shader.add(Op::Return, &[]);
    shader.add(Op::FunctionEnd, &[]);
    Some([&[spirv::MAGIC_NUMBER, 0x0001_0000, 0, shader.last_id + 1, 0], &shader.words[..]].concat())
}

#[derive(Default)]
struct ShaderWriter {
    words: Vec<u32>,
    last_id: u32,
}

impl ShaderWriter {
    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn add(&mut self, op: Op, operands: &[u32]) {
        self.words.push((operands.len() as u32 + 1) << 16 | op as u32);
        self.words.extend(operands);
    }

    /// Adds an instruction whose new id comes first: a type or a label.
    fn named(&mut self, op: Op, operands: &[u32]) -> u32 {
        let id = self.new_id();
        self.add(op, &[&[id], operands].concat());
        id
    }

    /// Adds an instruction whose new id comes after its type, which is the first of `operands`.
    fn value(&mut self, op: Op, operands: &[u32]) -> u32 {
        let id = self.new_id();
        self.add(op, &[&operands[..1], &[id], &operands[1..]].concat());
        id
    }

    fn x_of(&mut self, ids: &ShaderIds, vector: u32) -> u32 {
        let vector = self.value(Op::Load, &[ids.uvec3, vector]);
        self.value(Op::CompositeExtract, &[ids.uint, vector, 0])
    }
}

/// The types, constants and variables that a shader's body may use.
struct ShaderIds {
    uint: u32,
    uvec3: u32,
    /// Pointers to a word of `data`, and of `group`.
    data_word: u32,
    group_word: u32,
    zero: u32,
    one: u32,
    two: u32,
    last_of_group: u32,
    device_scope: u32,
    group_scope: u32,
    group_order: u32,
    global_id: u32,
    local_id: u32,
    data: u32,
    group: u32,
}

impl ShaderIds {
    /// Writes all that comes before the first statement of `main`.
    fn declare(shader: &mut ShaderWriter) -> Self {
        let [main, global_id, local_id, part, block, data, group] = [(); 7].map(|()| shader.new_id());
        let (items, size) = (ITEMS as u32, GROUP as u32);
        let name = u32::from_le_bytes(*b"main");
        shader.add(Op::Capability, &[Capability::Shader as u32]);
        shader.add(Op::MemoryModel, &[AddressingModel::Logical as u32, MemoryModel::GLSL450 as u32]);
        shader.add(Op::EntryPoint, &[ExecutionModel::GLCompute as u32, main, name, 0, global_id, local_id]);
        shader.add(Op::ExecutionMode, &[main, ExecutionMode::LocalSize as u32, size, 1, 1]);
        for (target, decoration, value) in [
            (global_id, Decoration::BuiltIn, BuiltIn::GlobalInvocationId as u32),
            (local_id, Decoration::BuiltIn, BuiltIn::LocalInvocationId as u32),
            (part, Decoration::ArrayStride, 4),
            (data, Decoration::DescriptorSet, 0),
            (data, Decoration::Binding, 0),
        ] {
            shader.add(Op::Decorate, &[target, decoration as u32, value]);
        }
        shader.add(Op::Decorate, &[block, Decoration::BufferBlock as u32]);
        for member in 0..3 {
            shader.add(Op::MemberDecorate, &[block, member, Decoration::Offset as u32, member * items * 4]);
        }

        let (void, uint) = (shader.named(Op::TypeVoid, &[]), shader.named(Op::TypeInt, &[32, 0]));
        let (signature, uvec3) =
            (shader.named(Op::TypeFunction, &[void]), shader.named(Op::TypeVector, &[uint, 3]));
        let order = (MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY).bits();
        let [zero, one, two, last_of_group, size, items, device_scope, group_scope, group_order] =
            [0, 1, 2, size - 1, size, items, Scope::Device as u32, Scope::Workgroup as u32, order]
                .map(|number| shader.value(Op::Constant, &[uint, number]));
        shader.add(Op::TypeArray, &[part, uint, items]);
        shader.add(Op::TypeStruct, &[block, part, part, part]);
        let group_array = shader.named(Op::TypeArray, &[uint, size]);
        let [input, buffer, shared] =
            [StorageClass::Input, StorageClass::Uniform, StorageClass::Workgroup].map(|class| class as u32);
        let [to_id, to_block, to_group, data_word, group_word] =
            [[input, uvec3], [buffer, block], [shared, group_array], [buffer, uint], [shared, uint]]
                .map(|operands| shader.named(Op::TypePointer, &operands));
        for variable in [
            [to_id, global_id, input],
            [to_id, local_id, input],
            [to_block, data, buffer],
            [to_group, group, shared],
        ] {
            shader.add(Op::Variable, &variable);
        }
        shader.add(Op::Function, &[void, main, 0, signature]);
        shader.named(Op::Label, &[]);
        Self {
            uint,
            uvec3,
            data_word,
            group_word,
            zero,
            one,
            two,
            last_of_group,
            device_scope,
            group_scope,
            group_order,
            global_id,
            local_id,
            data,
            group,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_validator_of_khronos_accepts_each() {
        for work in [Workload::Add, Workload::Reverse, Workload::AtomicSum] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let bytes: Vec<_> = module(work).unwrap().iter().flat_map(|word| word.to_le_bytes()).collect();
            std::fs::write(&file, bytes).unwrap();
            let mut validator = std::process::Command::new("spirv-val");
            let output =
                validator.args(["--target-env", "vulkan1.0"]).arg(file.path()).output().expect("spirv-val");
            assert!(output.status.success(), "{work:?}: {}", String::from_utf8_lossy(&output.stderr));
        }
    }
}
