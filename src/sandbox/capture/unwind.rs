//! Walks an x86-64 stack by its `.eh_frame` rules. It tells equal crashes from different ones, finds
//! signal handlers that have not returned, and stands in for gdb.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult, LittleEndian, Location,
    Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};

use super::image::Process;
use super::memory::Memory;
use crate::sandbox::snapshot::MAX_FRAMES;
use crate::sandbox::sys::{Pid, Registers};

/// Registers by their DWARF numbers.
type State = [u64; 17];
type Rules<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;
const FRAME_POINTER: usize = 6;
const SP: usize = 7;
const PC: usize = 16;

/// `mov $SYS_rt_sigreturn, %rax; syscall`, where every handler returns to.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

pub struct Step {
    pub address: u64,
    /// An address within the frame's function: a call that never returns can be its last instruction.
    pub inside: u64,
    pub is_signal: bool,
}

#[derive(Default)]
pub struct Unwound {
    pub steps: Vec<Step>,
    /// The `(pc, sp)` below each signal handler.
    pub interruptions: Vec<(u64, u64)>,
    pub reached_start: bool,
    /// There are more frames than are kept.
    pub is_cut: bool,
    /// A frame is in code that no file holds.
    pub meets_jit: bool,
}

enum Caller {
    Is(State),
    /// This is the thread's first function.
    Nobody,
}

pub fn unwind(process: &Process, registers: &Registers) -> Unwound {
    let mut stack = Unwound::default();
    let mut context = UnwindContext::new();
    let mut state = registers.by_dwarf_number();
    let mut is_return_address = false;
    while stack.steps.len() < MAX_FRAMES {
        let address = state[PC];
        let inside = address.wrapping_sub(is_return_address.into());
        let code = process.maps.at(inside).filter(|mapping| mapping.is_executable());
        let mut bytes = [0; SIGNAL_RETURN.len()];
        let is_signal =
            code.is_some() && process.memory.read(address, &mut bytes) > 0 && bytes == SIGNAL_RETURN;
        stack.steps.push(Step { address, inside, is_signal });
        stack.meets_jit |= code.is_some_and(|mapping| mapping.is_anonymous());
        let caller = match code {
            Some(_) if is_signal => interrupted(&process.memory, &state).map(Caller::Is),
            Some(_) => by_rules(process, &state, inside, &mut context)
                .or_else(|| by_prologue(process, &state, inside)),
            None if is_return_address => None,
            // A call through a bad pointer.
            None => at_entry(process, &state),
        };
        match caller {
            Some(Caller::Is(caller)) if caller[PC] != 0 || is_signal => state = caller,
            ended => {
                stack.reached_start = ended.is_some();
                return stack;
            }
        }
        if is_signal {
            stack.interruptions.push((state[PC], state[SP]));
        }
        is_return_address = !is_signal;
    }
    stack.is_cut = true;
    stack
}

/// The registers that the kernel saved in the `ucontext_t` on the stack.
fn interrupted(memory: &Memory, state: &State) -> Option<State> {
    const REGISTERS_IN_CONTEXT: u64 = 40;
    let saved: State = memory.words(state[SP].wrapping_add(REGISTERS_IN_CONTEXT))?;
    Some([13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16].map(|index| saved[index]))
}

/// The `(pc, sp)` at which a thread that is entering `rt_sigreturn` will go on.
pub fn position_after_handler(tid: Pid, registers: &Registers) -> Option<(u64, u64)> {
    interrupted(&Memory::of(tid), &registers.by_dwarf_number()).map(|state| (state[PC], state[SP]))
}

/// The caller of a function that has only its return address on the stack.
fn at_entry(process: &Process, state: &State) -> Option<Caller> {
    let mut caller = *state;
    (caller[PC], caller[SP]) = (process.memory.word(state[SP])?, state[SP].wrapping_add(8));
    process.maps.at(caller[PC]).filter(|mapping| mapping.is_executable()).map(|_| Caller::Is(caller))
}

/// Intel's kernels come without rules, so their first instructions must tell what they did to the stack.
fn by_prologue(process: &Process, state: &State, pc: u64) -> Option<Caller> {
    let start = process.image_at(pc)?.generated_function(pc)?;
    let mut code = [0; 64];
    let has_run = process.memory.read(start, &mut code).min((state[PC] - start) as usize);
    let prologue = Prologue::read(&code[..has_run]);
    let mut entry = *state;
    entry[SP] = match prologue.frame_pointer {
        Some(depth) => state[FRAME_POINTER].wrapping_add(depth),
        None => state[SP].wrapping_add(prologue.depth),
    };
    if let Some(depth) = prologue.saved_frame_pointer {
        entry[FRAME_POINTER] = process.memory.word(entry[SP].wrapping_sub(depth))?;
    }
    at_entry(process, &entry)
}

/// Each number is a distance below the return address.
#[derive(Debug, Default, PartialEq)]
struct Prologue {
    depth: u64,
    saved_frame_pointer: Option<u64>,
    frame_pointer: Option<u64>,
}

impl Prologue {
    fn read(mut code: &[u8]) -> Self {
        let mut prologue = Self::default();
        loop {
            let (length, growth): (usize, u64) = match *code {
                // endbr64
                [0xf3, 0x0f, 0x1e, 0xfa, ..] => (4, 0),
                // push %rbp
                [0x55, ..] => {
                    prologue.saved_frame_pointer = Some(prologue.depth + 8);
                    (1, 8)
                }
                // mov %rsp, %rbp
                [0x48, 0x89, 0xe5, ..] => {
                    prologue.frame_pointer = Some(prologue.depth);
                    (3, 0)
                }
                // push another register
                [0x50..=0x57, ..] => (1, 8),
                [0x41, 0x50..=0x57, ..] => (2, 8),
                // sub $size, %rsp
                [0x48, 0x83, 0xec, size, ..] => (4, size.into()),
                [0x48, 0x81, 0xec, a, b, c, d, ..] => (7, u32::from_le_bytes([a, b, c, d]).into()),
                _ => return prologue,
            };
            prologue.depth += growth;
            code = &code[length..];
        }
    }
}

fn by_rules(process: &Process, state: &State, pc: u64, context: &mut UnwindContext<usize>) -> Option<Caller> {
    let image = process.image_at(pc)?;
    let (address, bytes) = image.eh_frame()?;
    let rules = EhFrame::new(bytes, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(address);
    let function = match image.eh_frame_hdr() {
        Some((address, bytes)) => {
            let bases = bases.clone().set_eh_frame_hdr(address);
            let index = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?;
            index.table()?.fde_for_address(&rules, &bases, pc, EhFrame::cie_from_offset).ok()?
        }
        None => rules.fde_for_address(&bases, pc, EhFrame::cie_from_offset).ok()?,
    };
    let row = function.unwind_info_for_address(&rules, &bases, context, pc).ok()?;
    let evaluate =
        |expression, frame| evaluate(process, state, &rules, function.cie().encoding(), expression, frame);
    let frame = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            value(state, register)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => evaluate(expression, None)?,
    };
    if matches!(row.register(Register(PC as u16)), None | Some(RegisterRule::Undefined)) {
        return Some(Caller::Nobody);
    }
    let mut caller = *state;
    caller[SP] = frame;
    for (register, rule) in row.registers() {
        let Some(slot) = caller.get_mut(usize::from(register.0)) else { continue };
        *slot = match *rule {
            RegisterRule::Offset(offset) => process.memory.word(frame.wrapping_add_signed(offset))?,
            RegisterRule::ValOffset(offset) => frame.wrapping_add_signed(offset),
            RegisterRule::Register(other) => value(state, other)?,
            RegisterRule::Expression(expression) => {
                process.memory.word(evaluate(expression, Some(frame))?)?
            }
            RegisterRule::ValExpression(expression) => evaluate(expression, Some(frame))?,
            _ => continue,
        };
    }
    Some(Caller::Is(caller))
}

fn value(state: &State, register: Register) -> Option<u64> {
    state.get(usize::from(register.0)).copied()
}

fn evaluate(
    process: &Process,
    state: &State,
    rules: &Rules,
    encoding: gimli::Encoding,
    expression: UnwindExpression<usize>,
    frame: Option<u64>,
) -> Option<u64> {
    let mut evaluation = expression.get(rules).ok()?.evaluation(encoding);
    evaluation.set_max_iterations(256);
    frame.into_iter().for_each(|frame| evaluation.set_initial_value(frame));
    let mut next = evaluation.evaluate();
    loop {
        next = match next.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(value(state, register)?))
            }
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(Value::Generic(process.memory.word(address)?))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Prologue;

    #[test]
    fn a_prologue_tells_where_the_return_address_is() {
        let with_frame = [0xf3, 0x0f, 0x1e, 0xfa, 0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x83, 0xe4, 0xf0];
        let expected = Prologue { depth: 16, saved_frame_pointer: Some(8), frame_pointer: Some(8) };
        assert_eq!(Prologue::read(&with_frame), expected);
        let without = [0x41, 0x57, 0x48, 0x81, 0xec, 0x00, 0x01, 0x00, 0x00, 0x55];
        let expected = Prologue { depth: 272, saved_frame_pointer: Some(272), frame_pointer: None };
        assert_eq!(Prologue::read(&without), expected);
        assert_eq!(Prologue::read(&without[..4]), Prologue { depth: 8, ..Prologue::default() });
    }
}
