//! What the caller knows about a process, which its backtrace cannot tell.

/// Whose code a program or library is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Project,
    Backend,
    /// One of the host's libraries, which works for whoever called it.
    Host,
    /// A kernel that the backend compiled.
    Kernel,
    Test,
}

/// Why a stack was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackReason<'a> {
    /// With the signal's name.
    Fault(&'a str),
    Hang,
    /// The process wrote a watched file.
    Write,
    /// Only the text can tell.
    Pasted,
}

/// What is known about a process beside its stacks.
pub struct CrashContext<'a> {
    pub reason: StackReason<'a>,
    /// Whose a program or library is, by its path.
    pub owner: &'a dyn Fn(&str) -> Owner,
    /// The library through which the backend is loaded, where its entry names one.
    pub driver: Option<&'a str>,
    /// Knows vendors' libraries by name. Signatures use only this, so that they are the same under any matrix.
    pub is_vendor: fn(&str) -> bool,
}
