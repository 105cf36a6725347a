//! The OpenCL functions that the recorder knows, with what each parameter holds. The layer is built from this too.

use super::api::BitField::*;
use super::api::Class::*;
use super::api::Length::*;
use super::api::Origin::*;
use super::api::Param::*;
use super::api::Returns::*;
use super::api::{Function, Origin, Param, Returns};

const fn f(name: &'static str, origin: Origin, returns: Returns, params: &'static [Param]) -> Function {
    Function { name, origin, returns, params }
}

const PLATFORM: Param = Object(Platform);
const DEVICE: Param = Object(Device);
const CONTEXT: Param = Object(Context);
const QUEUE: Param = Object(Queue);
const MEM: Param = Object(Mem);
const SAMPLER: Param = Object(Sampler);
const PROGRAM: Param = Object(Program);
const KERNEL: Param = Object(Kernel);
const EVENT: Param = Object(Event);
const DEVICES: Param = Objects(Device);
const EVENTS: Param = Objects(Event);
const XYZ: Param = Sizes(Fixed(3));
const WORD: Param = Scratch(Fixed(8));

/// The place of a function in [`FUNCTIONS`].
pub fn index_of(name: &str) -> Option<usize> {
    FUNCTIONS.iter().position(|function| function.name == name)
}

#[rustfmt::skip]
pub static FUNCTIONS: &[Function] = &[
    // A new block of zeroed memory.
    f("allocate", Host, New(Memory), &[Size]),
    // The program wrote these bytes, or this address, to memory that the device shares.
    f("store", Host, Nothing, &[Pointer, Input(Fixed(0))]),
    f("store address", Host, Nothing, &[Pointer, Pointer]),
    // Results of this size are ready here. The last number is their hash.
    f("result", Host, Nothing, &[Pointer, Size, Size]),
    // These bytes must be here.
    f("expect", Host, Nothing, &[Pointer, Input(Fixed(0))]),
    // In milliseconds.
    f("pause", Host, Nothing, &[Size]),
    // From now on freed memory is overwritten, which makes many a sporadic crash steady.
    f("perturb", Host, Nothing, &[]),
    f("clGetPlatformIDs", Slot(0), Code, &[Int, Scratch(Words(0)), WORD]),
    f("clGetPlatformInfo", Slot(1), Code, &[PLATFORM, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetDeviceInfo", Slot(3), Code, &[DEVICE, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetContextInfo", Slot(8), Code, &[CONTEXT, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetCommandQueueInfo", Slot(12), Code, &[QUEUE, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetMemObjectInfo", Slot(20), Code, &[MEM, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetImageInfo", Slot(21), Code, &[MEM, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetPipeInfo", Slot(125), Code, &[MEM, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetSamplerInfo", Slot(25), Code, &[SAMPLER, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetProgramInfo", Slot(32), Code, &[PROGRAM, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetProgramBuildInfo", Slot(33), Code, &[PROGRAM, DEVICE, Enum, Size, Scratch(Arg(3)), WORD]),
    f("clGetKernelInfo", Slot(39), Code, &[KERNEL, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetKernelArgInfo", Slot(101), Code, &[KERNEL, Int, Enum, Size, Scratch(Arg(3)), WORD]),
    f("clGetKernelWorkGroupInfo", Slot(40), Code, &[KERNEL, DEVICE, Enum, Size, Scratch(Arg(3)), WORD]),
    f("clGetEventInfo", Slot(42), Code, &[EVENT, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetEventProfilingInfo", Slot(45), Code, &[EVENT, Enum, Size, Scratch(Arg(2)), WORD]),
    f("clGetKernelSubGroupInfo", Slot(142), Code, &[KERNEL, DEVICE, Enum, Size, Input(Arg(3)), Size, Scratch(Arg(5)), WORD]),
    f("clGetDeviceIDs", Slot(2), Code, &[PLATFORM, Flags(DeviceType), Int, Scratch(Words(2)), WORD]),
    f("clGetSupportedImageFormats", Slot(19), Code, &[CONTEXT, Flags(MemFlags), Enum, Int, Scratch(Words(3)), WORD]),
    f("clGetDeviceAndHostTimer", Slot(140), Code, &[DEVICE, WORD, WORD]),
    f("clGetHostTimer", Slot(141), Code, &[DEVICE, WORD]),
    f("clRetainDevice", Slot(94), Code, &[DEVICE]),
    f("clReleaseDevice", Slot(95), Code, &[DEVICE]),
    f("clRetainContext", Slot(6), Code, &[CONTEXT]),
    f("clReleaseContext", Slot(7), Code, &[CONTEXT]),
    f("clRetainCommandQueue", Slot(10), Code, &[QUEUE]),
    f("clReleaseCommandQueue", Slot(11), Code, &[QUEUE]),
    f("clRetainMemObject", Slot(17), Code, &[MEM]),
    f("clReleaseMemObject", Slot(18), Code, &[MEM]),
    f("clRetainSampler", Slot(23), Code, &[SAMPLER]),
    f("clReleaseSampler", Slot(24), Code, &[SAMPLER]),
    f("clRetainProgram", Slot(28), Code, &[PROGRAM]),
    f("clReleaseProgram", Slot(29), Code, &[PROGRAM]),
    f("clRetainKernel", Slot(36), Code, &[KERNEL]),
    f("clReleaseKernel", Slot(37), Code, &[KERNEL]),
    f("clRetainEvent", Slot(43), Code, &[EVENT]),
    f("clReleaseEvent", Slot(44), Code, &[EVENT]),
    f("clCreateSubDevices", Slot(93), Code, &[DEVICE, Properties, Int, NewDevices, WORD]),
    f("clCreateContext", Slot(4), New(Context), &[Properties, Int, DEVICES, Notify, UserData, Status]),
    f("clCreateContextFromType", Slot(5), New(Context), &[Properties, Flags(DeviceType), Notify, UserData, Status]),
    f("clCreateCommandQueue", Slot(9), New(Queue), &[CONTEXT, DEVICE, Flags(QueueFlags), Status]),
    f("clCreateCommandQueueWithProperties", Slot(123), New(Queue), &[CONTEXT, DEVICE, Properties, Status]),
    f("clSetCommandQueueProperty", Slot(13), Code, &[QUEUE, Flags(QueueFlags), Bool, WORD]),
    f("clSetDefaultDeviceCommandQueue", Slot(143), Code, &[CONTEXT, DEVICE, QUEUE]),
    f("clCreateBuffer", Slot(14), New(Mem), &[CONTEXT, Flags(MemFlags), Size, Input(Arg(2)), Status]),
    f("clCreateBufferWithProperties", Slot(146), New(Mem), &[CONTEXT, Properties, Flags(MemFlags), Size, Input(Arg(3)), Status]),
    f("clCreateSubBuffer", Slot(82), New(Mem), &[MEM, Flags(MemFlags), Enum, Sizes(Fixed(2)), Status]),
    f("clCreateImage", Slot(96), New(Mem), &[CONTEXT, Flags(MemFlags), Format, Description, Input(NewImage), Status]),
    f("clCreateImageWithProperties", Slot(147), New(Mem), &[CONTEXT, Properties, Flags(MemFlags), Format, Description, Input(NewImage), Status]),
    f("clCreateImage2D", Slot(15), New(Mem), &[CONTEXT, Flags(MemFlags), Format, Size, Size, Size, Input(NewImage), Status]),
    f("clCreateImage3D", Slot(16), New(Mem), &[CONTEXT, Flags(MemFlags), Format, Size, Size, Size, Size, Size, Input(NewImage), Status]),
    f("clCreatePipe", Slot(124), New(Mem), &[CONTEXT, Flags(MemFlags), Int, Int, Properties, Status]),
    f("clCreateSampler", Slot(22), New(Sampler), &[CONTEXT, Bool, Enum, Enum, Status]),
    f("clCreateSamplerWithProperties", Slot(133), New(Sampler), &[CONTEXT, Properties, Status]),
    f("clCreateProgramWithSource", Slot(26), New(Program), &[CONTEXT, Int, Sources, SourceLengths, Status]),
    f("clCreateProgramWithBinary", Slot(27), New(Program), &[CONTEXT, Int, DEVICES, Sizes(Arg(1)), Binaries, Scratch(Words(1)), Status]),
    f("clCreateProgramWithIL", Slot(138), New(Program), &[CONTEXT, Binary, Size, Status]),
    f("clCreateProgramWithBuiltInKernels", Slot(97), New(Program), &[CONTEXT, Int, DEVICES, Text, Status]),
    f("clBuildProgram", Slot(30), Code, &[PROGRAM, Int, DEVICES, Text, Notify, UserData]),
    f("clCompileProgram", Slot(98), Code, &[PROGRAM, Int, DEVICES, Text, Int, Objects(Program), HeaderNames, Notify, UserData]),
    f("clLinkProgram", Slot(99), New(Program), &[CONTEXT, Int, DEVICES, Text, Int, Objects(Program), Notify, UserData, Status]),
    f("clSetProgramSpecializationConstant", Slot(145), Code, &[PROGRAM, Int, Size, Input(Arg(2))]),
    f("clUnloadCompiler", Slot(31), Code, &[]),
    f("clUnloadPlatformCompiler", Slot(100), Code, &[PLATFORM]),
    f("clCreateKernel", Slot(34), New(Kernel), &[PROGRAM, Text, Status]),
    f("clCreateKernelsInProgram", Slot(35), Code, &[PROGRAM, Int, Scratch(Words(1)), WORD]),
    f("clCloneKernel", Slot(137), New(Kernel), &[KERNEL, Status]),
    f("clSetKernelArg", Slot(38), Code, &[KERNEL, Int, Size, Argument]),
    f("clSetKernelArgSVMPointer", Slot(134), Code, &[KERNEL, Int, Pointer]),
    f("clSetKernelExecInfo", Slot(135), Code, &[KERNEL, Enum, Size, Input(Arg(2))]),
    f("clCreateUserEvent", Slot(84), New(Event), &[CONTEXT, Status]),
    f("clSetUserEventStatus", Slot(85), Code, &[EVENT, Int]),
    f("clWaitForEvents", Slot(41), Code, &[Int, EVENTS]),
    f("clFlush", Slot(46), Code, &[QUEUE]),
    f("clFinish", Slot(47), Code, &[QUEUE]),
    f("clSetEventCallback", Slot(81), Code, &[EVENT, Int, Callback, UserData]),
    f("clSetMemObjectDestructorCallback", Slot(83), Code, &[MEM, Callback, UserData]),
    f("clSetProgramReleaseCallback", Slot(144), Code, &[PROGRAM, Callback, UserData]),
    f("clSetContextDestructorCallback", Slot(148), Code, &[CONTEXT, Callback, UserData]),
    f("clEnqueueReadBuffer", Slot(48), Code, &[QUEUE, MEM, Blocking, Size, Size, Output(Arg(4)), Int, EVENTS, NewEvent]),
    f("clEnqueueWriteBuffer", Slot(49), Code, &[QUEUE, MEM, Blocking, Size, Size, Input(Arg(4)), Int, EVENTS, NewEvent]),
    f("clEnqueueCopyBuffer", Slot(50), Code, &[QUEUE, MEM, MEM, Size, Size, Size, Int, EVENTS, NewEvent]),
    f("clEnqueueFillBuffer", Slot(102), Code, &[QUEUE, MEM, Input(Arg(3)), Size, Size, Size, Int, EVENTS, NewEvent]),
    f("clEnqueueReadBufferRect", Slot(86), Code, &[QUEUE, MEM, Blocking, XYZ, XYZ, XYZ, Size, Size, Size, Size, Output(Rect), Int, EVENTS, NewEvent]),
    f("clEnqueueWriteBufferRect", Slot(87), Code, &[QUEUE, MEM, Blocking, XYZ, XYZ, XYZ, Size, Size, Size, Size, Input(Rect), Int, EVENTS, NewEvent]),
    f("clEnqueueCopyBufferRect", Slot(88), Code, &[QUEUE, MEM, MEM, XYZ, XYZ, XYZ, Size, Size, Size, Size, Int, EVENTS, NewEvent]),
    f("clEnqueueReadImage", Slot(51), Code, &[QUEUE, MEM, Blocking, XYZ, XYZ, Size, Size, Output(ImageRegion), Int, EVENTS, NewEvent]),
    f("clEnqueueWriteImage", Slot(52), Code, &[QUEUE, MEM, Blocking, XYZ, XYZ, Size, Size, Input(ImageRegion), Int, EVENTS, NewEvent]),
    f("clEnqueueCopyImage", Slot(53), Code, &[QUEUE, MEM, MEM, XYZ, XYZ, XYZ, Int, EVENTS, NewEvent]),
    f("clEnqueueFillImage", Slot(103), Code, &[QUEUE, MEM, Input(Fixed(16)), XYZ, XYZ, Int, EVENTS, NewEvent]),
    f("clEnqueueCopyImageToBuffer", Slot(54), Code, &[QUEUE, MEM, MEM, XYZ, XYZ, Size, Int, EVENTS, NewEvent]),
    f("clEnqueueCopyBufferToImage", Slot(55), Code, &[QUEUE, MEM, MEM, Size, XYZ, XYZ, Int, EVENTS, NewEvent]),
    f("clEnqueueMapBuffer", Slot(56), New(Mapping), &[QUEUE, MEM, Blocking, Flags(MapFlags), Size, Size, Int, EVENTS, NewEvent, Status]),
    f("clEnqueueMapImage", Slot(57), New(Mapping), &[QUEUE, MEM, Blocking, Flags(MapFlags), XYZ, XYZ, WORD, WORD, Int, EVENTS, NewEvent, Status]),
    f("clEnqueueUnmapMemObject", Slot(58), Code, &[QUEUE, MEM, Mapped, Int, EVENTS, NewEvent]),
    f("clEnqueueMigrateMemObjects", Slot(104), Code, &[QUEUE, Int, Objects(Mem), Flags(MigrationFlags), Int, EVENTS, NewEvent]),
    f("clEnqueueNDRangeKernel", Slot(59), Code, &[QUEUE, KERNEL, Int, Sizes(Arg(2)), Sizes(Arg(2)), Sizes(Arg(2)), Int, EVENTS, NewEvent]),
    f("clEnqueueTask", Slot(60), Code, &[QUEUE, KERNEL, Int, EVENTS, NewEvent]),
    f("clEnqueueMarker", Slot(62), Code, &[QUEUE, NewEvent]),
    f("clEnqueueBarrier", Slot(64), Code, &[QUEUE]),
    f("clEnqueueWaitForEvents", Slot(63), Code, &[QUEUE, Int, EVENTS]),
    f("clEnqueueMarkerWithWaitList", Slot(105), Code, &[QUEUE, Int, EVENTS, NewEvent]),
    f("clEnqueueBarrierWithWaitList", Slot(106), Code, &[QUEUE, Int, EVENTS, NewEvent]),
    f("clSVMAlloc", Slot(126), New(Allocation), &[CONTEXT, Flags(MemFlags), Size, Int]),
    f("clSVMFree", Slot(127), Nothing, &[CONTEXT, Pointer]),
    f("clEnqueueSVMFree", Slot(128), Code, &[QUEUE, Int, Pointers, Callback, UserData, Int, EVENTS, NewEvent]),
    f("clEnqueueSVMMemcpy", Slot(129), Code, &[QUEUE, Blocking, Output(Arg(4)), Input(Arg(4)), Size, Int, EVENTS, NewEvent]),
    f("clEnqueueSVMMemFill", Slot(130), Code, &[QUEUE, Pointer, Input(Arg(3)), Size, Size, Int, EVENTS, NewEvent]),
    f("clEnqueueSVMMap", Slot(131), Code, &[QUEUE, Blocking, Flags(MapFlags), Pointer, Size, Int, EVENTS, NewEvent]),
    f("clEnqueueSVMUnmap", Slot(132), Code, &[QUEUE, Pointer, Int, EVENTS, NewEvent]),
    f("clEnqueueSVMMigrateMem", Slot(139), Code, &[QUEUE, Int, Pointers, Sizes(Arg(1)), Flags(MigrationFlags), Int, EVENTS, NewEvent]),
    f("clCreateProgramWithILKHR", Extension, New(Program), &[CONTEXT, Binary, Size, Status]),
    f("clCreateCommandQueueWithPropertiesKHR", Extension, New(Queue), &[CONTEXT, DEVICE, Properties, Status]),
    f("clCreateBufferWithPropertiesINTEL", Extension, New(Mem), &[CONTEXT, Properties, Flags(MemFlags), Size, Input(Arg(3)), Status]),
    f("clHostMemAllocINTEL", Extension, New(Allocation), &[CONTEXT, Properties, Size, Int, Status]),
    f("clDeviceMemAllocINTEL", Extension, New(Allocation), &[CONTEXT, DEVICE, Properties, Size, Int, Status]),
    f("clSharedMemAllocINTEL", Extension, New(Allocation), &[CONTEXT, DEVICE, Properties, Size, Int, Status]),
    f("clMemFreeINTEL", Extension, Code, &[CONTEXT, Pointer]),
    f("clMemBlockingFreeINTEL", Extension, Code, &[CONTEXT, Pointer]),
    f("clSetKernelArgMemPointerINTEL", Extension, Code, &[KERNEL, Int, Pointer]),
    f("clEnqueueMemcpyINTEL", Extension, Code, &[QUEUE, Blocking, Output(Arg(4)), Input(Arg(4)), Size, Int, EVENTS, NewEvent]),
    f("clEnqueueMemFillINTEL", Extension, Code, &[QUEUE, Pointer, Input(Arg(3)), Size, Size, Int, EVENTS, NewEvent]),
    f("clEnqueueMemsetINTEL", Extension, Code, &[QUEUE, Pointer, Int, Size, Int, EVENTS, NewEvent]),
    f("clEnqueueMigrateMemINTEL", Extension, Code, &[QUEUE, Pointer, Size, Flags(MigrationFlags), Int, EVENTS, NewEvent]),
    f("clEnqueueMemAdviseINTEL", Extension, Code, &[QUEUE, Pointer, Size, Int, Int, EVENTS, NewEvent]),
    f("clEnqueueNativeKernel", Unrecorded(61), Code, &[]),
    f("clCreateFromGLBuffer", Unrecorded(66), Code, &[]),
    f("clCreateFromGLTexture2D", Unrecorded(67), Code, &[]),
    f("clCreateFromGLTexture3D", Unrecorded(68), Code, &[]),
    f("clCreateFromGLRenderbuffer", Unrecorded(69), Code, &[]),
    f("clEnqueueAcquireGLObjects", Unrecorded(72), Code, &[]),
    f("clEnqueueReleaseGLObjects", Unrecorded(73), Code, &[]),
    f("clCreateSubDevicesEXT", Unrecorded(89), Code, &[]),
    f("clRetainDeviceEXT", Unrecorded(90), Code, &[]),
    f("clReleaseDeviceEXT", Unrecorded(91), Code, &[]),
    f("clCreateEventFromGLsyncKHR", Unrecorded(92), Code, &[]),
    f("clCreateFromGLTexture", Unrecorded(108), Code, &[]),
    f("clCreateFromEGLImageKHR", Unrecorded(119), Code, &[]),
    f("clEnqueueAcquireEGLObjectsKHR", Unrecorded(120), Code, &[]),
    f("clEnqueueReleaseEGLObjectsKHR", Unrecorded(121), Code, &[]),
    f("clCreateEventFromEGLSyncKHR", Unrecorded(122), Code, &[]),
];
