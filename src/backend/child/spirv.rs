//! The kernel `add` as a SPIR-V module, spelled out so that building ci-orch needs no kernel compiler.

/// `kernel void add(global uint *a, global uint *b, global uint *out)`, in SPIR-V 1.0.
pub fn add_kernel() -> Vec<u32> {
    const BOUND: u32 = 22;
    let [uint, ulong, void, ids_type, ids_pointer, pointer, signature, global_id] = [1, 2, 3, 4, 5, 6, 7, 8];
    let [add, a, b, out, entry, ids, index, at_a, at_b, at_out, x, y, sum] =
        [9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21];
    let (input, global, aligned) = (1, 5, 2);
    let instructions: &[(u32, &[u32])] = &[
        (17, &[4]),                                                // Capability Addresses
        (17, &[6]),                                                // Capability Kernel
        (17, &[11]),                                               // Capability Int64
        (14, &[2, 2]),                                             // MemoryModel Physical64 OpenCL
        (15, &[6, add, u32::from_le_bytes(*b"add\0"), global_id]), // EntryPoint Kernel
        (3, &[3, 102_000]),                                        // Source OpenCL_C 1.2
        (71, &[global_id, 11, 28]),                                // Decorate BuiltIn GlobalInvocationId
        (71, &[global_id, 22]),                                    // Decorate Constant
        (21, &[uint, 32, 0]),                                      // TypeInt
        (21, &[ulong, 64, 0]),                                     // TypeInt
        (19, &[void]),                                             // TypeVoid
        (23, &[ids_type, ulong, 3]),                               // TypeVector
        (32, &[ids_pointer, input, ids_type]),                     // TypePointer
        (32, &[pointer, global, uint]),                            // TypePointer
        (33, &[signature, void, pointer, pointer, pointer]),       // TypeFunction
        (59, &[ids_pointer, global_id, input]),                    // Variable
        (54, &[void, add, 0, signature]),                          // Function
        (55, &[pointer, a]),                                       // FunctionParameter
        (55, &[pointer, b]),                                       // FunctionParameter
        (55, &[pointer, out]),                                     // FunctionParameter
        (248, &[entry]),                                           // Label
        (61, &[ids_type, ids, global_id, aligned, 32]),            // Load
        (81, &[ulong, index, ids, 0]),                             // CompositeExtract
        (70, &[pointer, at_a, a, index]),                          // InBoundsPtrAccessChain
        (70, &[pointer, at_b, b, index]),                          // InBoundsPtrAccessChain
        (70, &[pointer, at_out, out, index]),                      // InBoundsPtrAccessChain
        (61, &[uint, x, at_a, aligned, 4]),                        // Load
        (61, &[uint, y, at_b, aligned, 4]),                        // Load
        (128, &[uint, sum, x, y]),                                 // IAdd
        (62, &[at_out, sum, aligned, 4]),                          // Store
        (253, &[]),                                                // Return
        (56, &[]),                                                 // FunctionEnd
    ];
    let mut words = vec![0x0723_0203, 0x0001_0000, 0, BOUND, 0];
    for (opcode, operands) in instructions {
        words.push((operands.len() as u32 + 1) << 16 | opcode);
        words.extend(*operands);
    }
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_validator_of_khronos_accepts_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, super::add_kernel().iter().flat_map(|w| w.to_le_bytes()).collect::<Vec<_>>())
            .unwrap();
        let mut validator = std::process::Command::new("spirv-val");
        let output =
            validator.args(["--target-env", "opencl1.2"]).arg(file.path()).output().expect("spirv-val");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
