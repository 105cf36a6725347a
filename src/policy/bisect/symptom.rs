//! The one way of breaking that a bisection follows.

use crate::model::attempt::Attempt;
use crate::model::crash::Crash;
use crate::model::outcome::Status;

const FRAMES_COMPARED: usize = 3;
const MOST_ADDED_FRAMES: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// A crash that has not been seen yet.
    Signature(String),
    /// A crash or a hang.
    Crash(Box<Crash>),
    /// A wrong result.
    Failure,
}

impl Symptom {
    /// `None` where nothing broke.
    pub fn of(attempt: &Attempt) -> Option<Self> {
        match (attempt.status, attempt.crash()) {
            (Status::Pass | Status::XPass | Status::Skip, _) => None,
            (_, Some(crash)) => Some(Self::Crash(Box::new(crash.clone()))),
            (_, None) => Some(Self::Failure),
        }
    }

    pub fn covers(&self, seen: &Self) -> bool {
        match (self, seen) {
            (Self::Signature(wanted), Self::Crash(seen)) => seen.has_signature(Some(wanted)),
            (Self::Crash(a), Self::Crash(b)) if a.signature.is_some() && a.signature == b.signature => true,
            (Self::Crash(a), Self::Crash(b)) if is_named(a) && is_named(b) => differ_by_added_frames(a, b),
            // Offsets move with every build, a kernel's caller moves between libraries, and a hang is
            // caught wherever it stands.
            (Self::Crash(a), Self::Crash(b)) => {
                let function = |crash: &Crash| crash.function.clone().filter(|name| !is_offset(name));
                a.signal == b.signal
                    && (a.signal.is_none() || (a.module == b.module && function(a) == function(b)))
            }
            (a, b) => a == b,
        }
    }

    pub fn signature(&self) -> Option<&str> {
        match self {
            Self::Signature(signature) => Some(signature),
            Self::Crash(crash) => crash.signature.as_deref(),
            Self::Failure => None,
        }
    }

    pub fn describe(&self) -> String {
        match (self, self.signature()) {
            (Self::Crash(crash), Some(signature)) => format!("{} [{signature}]", crash.headline()),
            (Self::Crash(crash), None) => crash.headline(),
            (_, Some(signature)) => format!("the crash {signature}"),
            (_, None) => "a failure with no crash".into(),
        }
    }
}

fn is_offset(function: &str) -> bool {
    function.contains("+0x")
}

/// Whether one stack is the other with frames added, as when a version splits a function or stops inlining one.
fn differ_by_added_frames(a: &Crash, b: &Crash) -> bool {
    let own = |crash: &Crash| -> Vec<String> {
        let frames = crash.stack.iter().skip_while(|frame| Some(&frame.function) != crash.function.as_ref());
        frames.take_while(|frame| frame.module == crash.module).map(|frame| frame.function.clone()).collect()
    };
    let (mut few, mut many) = (own(a), own(b));
    if few.len() > many.len() {
        std::mem::swap(&mut few, &mut many);
    }
    // Stacks are cut at their outer end, so only their tops are compared.
    let mut rest = many.iter().take(FRAMES_COMPARED + MOST_ADDED_FRAMES);
    let is_within = few.iter().take(FRAMES_COMPARED).all(|frame| rest.any(|other| other == frame));
    // An entry point alone is on the stack of every bug under it.
    let is_same_place = few.first() == many.first() || (few.len() > 1 && few.first() == many.get(1));
    (&a.signal, &a.module) == (&b.signal, &b.module) && few != many && is_within && is_same_place
}

/// Whether its signature holds from one version to the next.
fn is_named(crash: &Crash) -> bool {
    let mut own = crash.stack.iter().filter(|frame| frame.module == crash.module).take(3);
    crash.signal.is_some()
        && crash.signature.is_some()
        && !crash.in_kernel
        && own.all(|frame| !is_offset(&frame.function))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::crash::StackFrame;

    fn crash(signal: &str, function: &str, signature: &str) -> Symptom {
        let module = Some("libacme.so".to_owned());
        Symptom::Crash(Box::new(Crash {
            signal: Some(signal.into()),
            signature: Some(signature.into()),
            function: Some(function.into()),
            stack: vec![StackFrame {
                function: function.into(),
                module: module.clone(),
                ..Default::default()
            }],
            module,
            ..Crash::default()
        }))
    }

    #[test]
    fn a_signature_is_followed_unless_it_is_made_of_offsets() {
        let (named, stripped) = (crash("SIGSEGV", "submit", "a"), crash("SIGSEGV", "libacme.so+0x10", "c"));
        assert!(named.covers(&named) && Symptom::Signature("a".into()).covers(&named));
        assert!(!named.covers(&crash("SIGSEGV", "submit", "b")));
        assert!(!named.covers(&Symptom::Failure) && !named.covers(&stripped));
        assert!(stripped.covers(&crash("SIGSEGV", "libacme.so+0x48", "d")));
        assert!(!stripped.covers(&crash("SIGABRT", "libacme.so+0x48", "d")));
    }

    #[test]
    fn a_crash_is_followed_when_a_version_adds_a_frame() {
        let with = |frames: &str| {
            let Symptom::Crash(mut made) = crash("SIGSEGV", frames.split(' ').next().unwrap(), frames) else {
                unreachable!()
            };
            let top = made.stack[0].clone();
            made.stack =
                frames.split(' ').map(|it| StackFrame { function: it.into(), ..top.clone() }).collect();
            Symptom::Crash(made)
        };
        for (a, b, is_same) in [
            ("ring flush submit", "ring lock flush submit", true),
            ("ring flush submit", "store ring flush submit", true),
            ("ring submit", "ring flush submit", true),
            ("ring flush submit", "ring map submit", false),
            ("ring flush submit", "bell flush submit", false),
            ("submit", "ring submit", false),
        ] {
            assert_eq!((with(a).covers(&with(b)), with(b).covers(&with(a))), (is_same, is_same), "{a}; {b}");
        }
    }

    #[test]
    fn a_kernel_is_followed_when_the_runtime_is_split_into_other_libraries() {
        let kernel = |name: &str, signature: &str| {
            let (signal, function, signature) =
                (Some("SIGFPE".into()), Some(name.into()), Some(signature.into()));
            Symptom::Crash(Box::new(Crash {
                signal,
                function,
                signature,
                in_kernel: true,
                ..Crash::default()
            }))
        };
        assert!(kernel("divide", "a").covers(&kernel("divide", "b")));
        assert!(!kernel("divide", "a").covers(&kernel("reduce", "c")));
    }
}
