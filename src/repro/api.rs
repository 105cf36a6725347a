//! Describes an OpenCL function well enough to record it, call it again, and print it as C.
//!
//! Every parameter is an integer or a pointer, so one word holds any. The layer is built from this too.

/// `clEnqueueReadBufferRect` has this many.
pub const MOST_PARAMS: usize = 14;

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub origin: Origin,
    pub returns: Returns,
    pub params: &'static [Param],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Its place in the loader's table, `cl_icd_dispatch`.
    Slot(usize),
    /// Programs get its address from the driver.
    Extension,
    /// It has a place in that table, but its calls are only named.
    Unrecorded(usize),
    /// No function of OpenCL's, but something that the program did between calls.
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Code,
    New(Class),
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Platform,
    Device,
    Context,
    Queue,
    Mem,
    Sampler,
    Program,
    Kernel,
    Event,
    /// The memory of a mapped buffer or image.
    Mapping,
    /// SVM or USM.
    Allocation,
    /// The program's own memory.
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BitField {
    DeviceType,
    MapFlags,
    MemFlags,
    MigrationFlags,
    QueueFlags,
}

/// How much a pointer points at. A number is the place of the parameter that says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Fixed(usize),
    Arg(usize),
    /// Eight bytes for each.
    Words(usize),
    Rect,
    ImageRegion,
    NewImage,
}

/// The parameter before a list holds its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    Int,
    Size,
    Bool,
    Blocking,
    Enum,
    Flags(BitField),
    Object(Class),
    Objects(Class),
    NewEvent,
    NewDevices,
    Sizes(Length),
    Text,
    Sources,
    SourceLengths,
    HeaderNames,
    Binary,
    Binaries,
    Properties,
    Format,
    Description,
    /// Memory that the call reads.
    Input(Length),
    /// Memory in which it puts results.
    Output(Length),
    /// Memory in which it puts something that is not compared.
    Scratch(Length),
    /// A kernel's argument: an object or a value.
    Argument,
    /// Into an allocation.
    Pointer,
    Pointers,
    Mapped,
    Status,
    /// A callback that must be there.
    Callback,
    /// One that may be left out.
    Notify,
    UserData,
}

impl Param {
    /// The upper half of its word is undefined.
    pub fn is_narrow(self) -> bool {
        matches!(self, Self::Int | Self::Bool | Self::Blocking | Self::Enum)
    }
}

impl Function {
    pub fn place_of(&self, wanted: Param) -> Option<usize> {
        self.params.iter().position(|param| *param == wanted)
    }

    pub fn is_query(&self) -> bool {
        self.name.starts_with("clGet")
    }

    pub fn is_retain(&self) -> bool {
        self.name.starts_with("clRetain")
    }

    pub fn is_release(&self) -> bool {
        self.name.starts_with("clRelease")
    }

    pub fn is_free(&self) -> bool {
        self.name.contains("Free")
    }

    pub fn is_enqueue(&self) -> bool {
        self.name.starts_with("clEnqueue")
    }

    pub fn is_launch(&self) -> bool {
        matches!(self.name, "clEnqueueNDRangeKernel" | "clEnqueueTask")
    }

    pub fn is_wait(&self) -> bool {
        matches!(self.name, "clFinish" | "clWaitForEvents")
    }

    pub fn sets_argument(&self) -> bool {
        self.name.starts_with("clSetKernelArg")
    }

    pub fn compiles(&self) -> bool {
        matches!(self.name, "clBuildProgram" | "clCompileProgram")
    }

    pub fn creates_image(&self) -> bool {
        self.name.starts_with("clCreateImage")
    }
}
