//! Does one workload on a Vulkan device.
//!
//! The data goes from a buffer that the host maps to one in the device's own memory, and back after the work. After
//! an error nothing is destroyed, since the process ends and the device may be lost.
#![allow(unsafe_code)]

use ash::vk;

use super::shaders;
use crate::backend::child::api::{ChildError, Result};
use crate::backend::child::workload::{GROUP, ITEMS, Workload};

/// A buffer holds `a`, `b` and `out`, one after the other.
const WORDS: usize = 3 * ITEMS;
const PART_BYTES: u64 = (ITEMS * size_of::<u32>()) as u64;
const BYTES: u64 = 3 * PART_BYTES;

pub fn failed(function: &str) -> impl Fn(vk::Result) -> ChildError {
    move |status| ChildError::Failed(format!("{function} returned {} (VK_{status:?})", status.as_raw()))
}

/// Gives `out`. `physical` must be a device of `instance`.
pub unsafe fn run(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    work: Workload,
    a: &[u32],
    b: &[u32],
) -> Result<Vec<u32>> {
    use vk::MemoryPropertyFlags as Memory;
    // SAFETY: every object is used between its creation and its destruction. The mapping holds `WORDS`, and the
    // host touches it only while the device is idle.
    unsafe {
        let families = instance.get_physical_device_queue_family_properties(physical);
        let computes =
            |family: &vk::QueueFamilyProperties| family.queue_flags.contains(vk::QueueFlags::COMPUTE);
        let family = families.iter().position(computes);
        let family =
            family.ok_or_else(|| ChildError::SetUp("the device has no compute queue".into()))? as u32;
        let queues =
            [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
        let device = &instance.create_device(physical, &info, None).map_err(failed("vkCreateDevice"))?;

        let types = instance.get_physical_device_memory_properties(physical);
        let on_host = VulkanBuffer::new(device, &types, Memory::HOST_VISIBLE | Memory::HOST_COHERENT)?;
        let on_device = VulkanBuffer::new(device, &types, Memory::DEVICE_LOCAL)?;
        let words = on_host.map(device)?;
        let data: Vec<u32> = a.iter().chain(b).copied().chain(std::iter::repeat(0)).take(WORDS).collect();
        words.copy_from_nonoverlapping(data.as_ptr(), WORDS);
        let pipeline =
            shaders::module(work).map(|code| ComputePipeline::new(device, &code, on_device.buffer));
        let pipeline = pipeline.transpose()?;

        submit(device, family, |commands| {
            let copy = |from: &VulkanBuffer, to: &VulkanBuffer, dst_offset, size| {
                let region = vk::BufferCopy { src_offset: 0, dst_offset, size };
                device.cmd_copy_buffer(commands, from.buffer, to.buffer, &[region]);
            };
            copy(&on_host, &on_device, 0, BYTES);
            barrier(device, commands);
            match &pipeline {
                Some(pipeline) => pipeline.dispatch(device, commands),
                None => copy(&on_device, &on_device, 2 * PART_BYTES, PART_BYTES),
            }
            barrier(device, commands);
            copy(&on_device, &on_host, 0, BYTES);
            barrier(device, commands);
        })?;
        let out = std::slice::from_raw_parts(words.add(2 * ITEMS), ITEMS).to_vec();

        pipeline.into_iter().for_each(|pipeline| pipeline.destroy(device));
        for VulkanBuffer { buffer, memory } in [on_host, on_device] {
            device.destroy_buffer(buffer, None);
            device.free_memory(memory, None);
        }
        device.destroy_device(None);
        Ok(out)
    }
}

/// Runs the commands that `record` adds on a queue of `family`, and waits for them.
unsafe fn submit(device: &ash::Device, family: u32, record: impl FnOnce(vk::CommandBuffer)) -> Result<()> {
    // SAFETY: the caller vouches for the family, and the pool is destroyed only once the queue is idle.
    unsafe {
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
        let pool = device.create_command_pool(&info, None).map_err(failed("vkCreateCommandPool"))?;
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        let buffers = device.allocate_command_buffers(&info).map_err(failed("vkAllocateCommandBuffers"))?;
        let info = vk::CommandBufferBeginInfo::default();
        device.begin_command_buffer(buffers[0], &info).map_err(failed("vkBeginCommandBuffer"))?;
        record(buffers[0]);
        device.end_command_buffer(buffers[0]).map_err(failed("vkEndCommandBuffer"))?;
        let (queue, info) =
            (device.get_device_queue(family, 0), vk::SubmitInfo::default().command_buffers(&buffers));
        device.queue_submit(queue, &[info], vk::Fence::null()).map_err(failed("vkQueueSubmit"))?;
        device.queue_wait_idle(queue).map_err(failed("vkQueueWaitIdle"))?;
        device.destroy_command_pool(pool, None);
    }
    Ok(())
}

/// Has all that follows, and the host, see what was written so far.
unsafe fn barrier(device: &ash::Device, commands: vk::CommandBuffer) {
    use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
    let writes = Access::TRANSFER_WRITE | Access::SHADER_WRITE;
    let reads = Access::TRANSFER_READ | Access::SHADER_READ | Access::HOST_READ;
    let memory = [vk::MemoryBarrier::default().src_access_mask(writes).dst_access_mask(reads | writes)];
    let (stages, flags) = (Stage::TRANSFER | Stage::COMPUTE_SHADER, vk::DependencyFlags::empty());
    // SAFETY: the caller is recording `commands`.
    unsafe { device.cmd_pipeline_barrier(commands, stages, stages | Stage::HOST, flags, &memory, &[], &[]) }
}

struct VulkanBuffer {
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
}

impl VulkanBuffer {
    /// `types` must be those of `device`.
    unsafe fn new(
        device: &ash::Device,
        types: &vk::PhysicalDeviceMemoryProperties,
        wanted: vk::MemoryPropertyFlags,
    ) -> Result<Self> {
        use vk::BufferUsageFlags as Usage;
        let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        // SAFETY: the memory has the size and a type that the buffer asks for.
        unsafe {
            let info = vk::BufferCreateInfo::default().size(BYTES).usage(usage);
            let buffer = device.create_buffer(&info, None).map_err(failed("vkCreateBuffer"))?;
            let needs = device.get_buffer_memory_requirements(buffer);
            let (index, _) = (0..types.memory_type_count)
                .zip(types.memory_types)
                .find(|(index, it)| {
                    needs.memory_type_bits >> index & 1 == 1 && it.property_flags.contains(wanted)
                })
                .ok_or_else(|| {
                    ChildError::Failed(format!("the device has no {wanted:?} memory for a buffer"))
                })?;
            let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
            let memory = device.allocate_memory(&info, None).map_err(failed("vkAllocateMemory"))?;
            device.bind_buffer_memory(buffer, memory, 0).map_err(failed("vkBindBufferMemory"))?;
            Ok(Self { buffer, memory })
        }
    }

    /// The memory must be visible to the host.
    unsafe fn map(&self, device: &ash::Device) -> Result<*mut u32> {
        // SAFETY: the memory is at least this large, and is mapped only once.
        let mapped = unsafe { device.map_memory(self.memory, 0, BYTES, vk::MemoryMapFlags::empty()) };
        let address = mapped.map_err(failed("vkMapMemory"))?;
        if !address.is_null() && address != libc::MAP_FAILED {
            return Ok(address.cast());
        }
        let why = "vkMapMemory gave a bad pointer";
        let folder = std::env::var("XDG_RUNTIME_DIR").unwrap_or_default();
        Err(if folder.is_empty() || tempfile::tempfile_in(&folder).is_err() {
            ChildError::SetUp(format!("{why}; XDG_RUNTIME_DIR=`{folder}` must be a writable folder"))
        } else {
            ChildError::Failed(why.into())
        })
    }
}

/// A shader, bound to its one buffer.
struct ComputePipeline {
    pipeline: vk::Pipeline,
    layout: vk::PipelineLayout,
    set_layout: vk::DescriptorSetLayout,
    pool: vk::DescriptorPool,
    set: vk::DescriptorSet,
}

impl ComputePipeline {
    /// `code` must be a valid shader that uses only `buffer`, at binding 0.
    unsafe fn new(device: &ash::Device, code: &[u32], buffer: vk::Buffer) -> Result<Self> {
        let (storage, compute) = (vk::DescriptorType::STORAGE_BUFFER, vk::ShaderStageFlags::COMPUTE);
        // SAFETY: all that the arguments point to outlives the calls.
        unsafe {
            let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(storage);
            let bindings = [binding.descriptor_count(1).stage_flags(compute)];
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layout = device
                .create_descriptor_set_layout(&info, None)
                .map_err(failed("vkCreateDescriptorSetLayout"))?;
            let set_layouts = [set_layout];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&set_layouts);
            let layout =
                device.create_pipeline_layout(&info, None).map_err(failed("vkCreatePipelineLayout"))?;

            let info = vk::ShaderModuleCreateInfo::default().code(code);
            let module = device.create_shader_module(&info, None).map_err(failed("vkCreateShaderModule"))?;
            let stage =
                vk::PipelineShaderStageCreateInfo::default().stage(compute).module(module).name(c"main");
            let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
            let pipelines = device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            let pipeline = pipelines.map_err(|(_, status)| failed("vkCreateComputePipelines")(status))?[0];
            device.destroy_shader_module(module, None);

            let sizes = [vk::DescriptorPoolSize { ty: storage, descriptor_count: 1 }];
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool =
                device.create_descriptor_pool(&info, None).map_err(failed("vkCreateDescriptorPool"))?;
            let info =
                vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool).set_layouts(&set_layouts);
            let set = device.allocate_descriptor_sets(&info).map_err(failed("vkAllocateDescriptorSets"))?[0];
            let buffers = [vk::DescriptorBufferInfo { buffer, offset: 0, range: BYTES }];
            let write = vk::WriteDescriptorSet::default().dst_set(set).descriptor_type(storage);
            device.update_descriptor_sets(&[write.buffer_info(&buffers)], &[]);
            Ok(Self { pipeline, layout, set_layout, pool, set })
        }
    }

    unsafe fn dispatch(&self, device: &ash::Device, commands: vk::CommandBuffer) {
        let compute = vk::PipelineBindPoint::COMPUTE;
        // SAFETY: the caller is recording `commands`, and the buffer has a word of each part for each item.
        unsafe {
            device.cmd_bind_pipeline(commands, compute, self.pipeline);
            device.cmd_bind_descriptor_sets(commands, compute, self.layout, 0, &[self.set], &[]);
            device.cmd_dispatch(commands, (ITEMS / GROUP) as u32, 1, 1);
        }
    }

    unsafe fn destroy(self, device: &ash::Device) {
        // SAFETY: the caller has waited for the device.
        unsafe {
            device.destroy_descriptor_pool(self.pool, None);
            device.destroy_pipeline(self.pipeline, None);
            device.destroy_pipeline_layout(self.layout, None);
            device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
