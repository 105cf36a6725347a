//! Renames the identifiers of a trace's kernels, and drops their comments and paths.
//!
//! Only the words of OpenCL C itself stay. One that is missing from that list is renamed too, and the kernel then no
//! longer builds, so a mistake here gives no reproducer rather than one that tells too much.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;

use super::api::Param;
use super::includes::option_words;
use super::source::{Kind, tokens, without_comments};
use super::trace::{Call, Trace};
use super::wire::Value;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it needs a program in SPIR-V or binary form, whose names cannot be changed")]
pub struct HasBinary;

const WORDS: &str = "if else for while do switch case default break continue return goto sizeof typedef struct union enum \
    const volatile restrict static extern inline signed unsigned void bool true false NULL vec_step pipe size_t ptrdiff_t \
    intptr_t uintptr_t sampler_t event_t queue_t ndrange_t clk_event_t reserve_id_t cl_mem_fence_flags define undef ifdef \
    ifndef elif endif defined pragma include error OPENCL EXTENSION enable disable FP_CONTRACT ON OFF unroll nounroll \
    aligned packed noinline always_inline overloadable reqd_work_group_size work_group_size_hint vec_type_hint \
    intel_reqd_sub_group_size opencl_unroll_hint __attribute__ __VA_ARGS__ __LINE__ __OPENCL_VERSION__ \
    __OPENCL_C_VERSION__ __ENDIAN_LITTLE__ __IMAGE_SUPPORT__ __FAST_RELAXED_MATH__ MAXFLOAT HUGE_VAL HUGE_VALF INFINITY NAN \
    FP_ILOGB0 FP_ILOGBNAN barrier mem_fence read_mem_fence write_mem_fence printf prefetch wait_group_events \
    async_work_group_copy async_work_group_strided_copy shuffle shuffle2 select bitselect any all to_global to_local \
    to_private enqueue_kernel abs abs_diff add_sat sub_sat hadd rhadd clamp clz ctz popcount mad_hi mad_sat mul_hi mad24 \
    mul24 max min rotate upsample degrees radians mix step smoothstep sign cross dot atan2 atan2pi cbrt ceil copysign erf \
    erfc expm1 fabs fdim floor fma fmax fmin fmod fract frexp hypot ilogb ldexp lgamma lgamma_r log1p logb mad maxmag minmag \
    modf nan nextafter pow pown remainder remquo rint rootn round sincos tgamma trunc signbit lo hi even odd";

const PATTERNS: [&str; 19] = [
    r"(__)?(kernel|global|local|constant|private|generic|read_only|write_only|read_write)",
    r"(as_|convert_)?(u?char|u?short|u?int|u?long|half|float|double)(2|3|4|8|16)?(_sat)?(_rt[ezpn])?",
    r"image(1d|2d|3d)(_array|_buffer)?(_depth)?_t|(read|write)_image(f|i|ui|h)",
    r"get_image_(width|height|depth|dim|array_size|channel_order|channel_data_type)",
    r"get_(work_dim|(global|local|enqueued_local)_(id|size|offset|linear_id)|num_groups|group_id|default_queue|fence)",
    r"get_((max_)?sub_group_(size|id|local_id)|(enqueued_)?num_sub_groups|pipe_(num|max)_packets)|ndrange_[123]D",
    r"v(load|store)(a?_half)?(2|3|4|8|16)?(_rt[ezpn])?",
    r"a?(sin|cos|tan)(h|pi)?|(native_|half_)?(sin|cos|tan|exp(2|10)?|log(2|10)?|powr|r?sqrt)|(native|half)_(divide|recip)",
    r"(fast_)?(length|distance|normalize)",
    r"is(equal|notequal|greater|greaterequal|less|lessequal|lessgreater|finite|inf|nan|normal|ordered|unordered)",
    r"atom(ic)?_(fetch_)?(add|sub|xchg|inc|dec|cmpxchg|min|max|and|or|xor|init|load|store|exchange)(_explicit)?",
    r"atomic_(u?int|u?long|float|double|work_item_fence|flag(_test_and_set|_clear)?|compare_exchange_(strong|weak))(_explicit)?",
    r"memory_(order(_relaxed|_acquire|_release|_acq_rel|_seq_cst)?|scope(_work_item|_sub_group|_work_group|_device|_all_svm_devices)?)",
    r"(intel_)?(work|sub)_group_(barrier|all|any|broadcast|(reduce|scan_inclusive|scan_exclusive)_(add|min|max)|shuffle(_xor|_up|_down)?)",
    r"((work|sub)_group_)?(reserve_|commit_)?(read|write)_pipe|is_valid_reserve_id",
    r"(FLT|DBL|HALF)_(DIG|MANT_DIG|(MAX|MIN)(_10_EXP|_EXP)?|RADIX|EPSILON)|[SU]?(CHAR|SHRT|INT|LONG)_(MAX|MIN|BIT)",
    r"M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_2|PI_4|1_PI|2_PI|2_SQRTPI|SQRT2|SQRT1_2)(_F|_H)?",
    r"CLK_[A-Z0-9_]+|CL_VERSION_\d_\d|cl_(khr|ext|intel|amd|nv|arm)_\w+|__opencl_c_\w+|__builtin_\w+",
    r"[xyzw]{1,4}|[rgba]{1,4}|[sS][0-9a-fA-F]{1,16}",
];

fn is_of_the_language(word: &str) -> bool {
    static KNOWN: LazyLock<Regex> = LazyLock::new(|| {
        let all: Vec<&str> = PATTERNS.into_iter().chain(WORDS.split_whitespace()).collect();
        Regex::new(&format!("(?-u)^(?:{})$", all.join("|"))).expect("a test compiles it")
    });
    KNOWN.is_match(word)
}

#[derive(Default)]
struct Names(HashMap<String, String>);

impl Names {
    fn of(&mut self, name: &str) -> String {
        let next = self.0.len() + 1;
        self.0.entry(name.to_owned()).or_insert_with(|| format!("n{next}")).clone()
    }

    fn code(&mut self, code: &str) -> String {
        let rename = |(kind, range): (Kind, std::ops::Range<usize>)| match &code[range] {
            word if kind == Kind::Identifier && !is_of_the_language(word) => self.of(word),
            text if text.len() > 1 && text.starts_with('"') => blank_string(text),
            text => text.to_owned(),
        };
        tokens(code).map(rename).collect()
    }

    fn source(&mut self, source: &str) -> String {
        static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^\s*#\s*(?:include\s*["<](.*)[">]|line\b|\d)"#).expect("a test compiles it")
        });
        let line = |line: &str| match INCLUDE.captures(line).map(|found| found.get(1)) {
            Some(Some(file)) => format!("#include \"{}\"\n", self.of(file.as_str())),
            Some(None) => String::new(),
            None => self.code(line),
        };
        without_comments(source).split_inclusive('\n').map(line).collect()
    }

    /// Only macros and the compiler's own switches stay.
    fn options(&mut self, options: &str) -> String {
        let (mut words, mut kept) = (option_words(options).into_iter(), Vec::new());
        while let Some(word) = words.next() {
            match word.strip_prefix("-D") {
                Some("") => kept.extend(words.next().map(|it| format!("-D{}", self.code(it)))),
                Some(definition) => kept.push(format!("-D{}", self.code(definition))),
                None if word.starts_with('-') && !word.starts_with("-I") && !word.contains('/') => {
                    kept.push(word.to_owned())
                }
                None => {}
            }
        }
        kept.join(" ")
    }

    fn call(&mut self, call: &Call) -> Call {
        let mut call =
            call.source().map_or_else(|| call.clone(), |source| call.with_source(&self.source(&source)));
        if let Some((at, options)) = call.options() {
            call.args[at] = Value::Text(self.options(&options).into_bytes());
        }
        match (call.name(), &mut call.args[..]) {
            ("clCreateKernel", [_, Value::Text(name), _]) => {
                *name = self.code(&String::from_utf8_lossy(name)).into_bytes()
            }
            ("clCompileProgram", [.., Value::List(headers), _, _]) => {
                for header in headers {
                    if let Value::Text(name) = header {
                        *name = self.of(&String::from_utf8_lossy(name)).into_bytes();
                    }
                }
            }
            _ => {}
        }
        call
    }
}

/// Keeps only the conversions of a format for `printf`.
fn blank_string(literal: &str) -> String {
    static CONVERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"%%|%[-+ #0-9.]*(v[0-9]+)?[hl]*[diouxXfFeEgGaAcsp]|\\n").expect("a test compiles it")
    });
    format!("\"{}\"", CONVERSION.find_iter(literal).map(|found| found.as_str()).collect::<String>())
}

pub fn anonymize(trace: &Trace) -> Result<Trace, HasBinary> {
    let is_opaque = |call: &Rc<Call>| {
        let has = |param| call.function().place_of(param).is_some();
        has(Param::Binary) || has(Param::Binaries)
    };
    if trace.calls.iter().any(is_opaque) {
        return Err(HasBinary);
    }
    let mut names = Names::default();
    Ok(trace.with_calls(trace.calls.iter().map(|call| Rc::new(names.call(call)))))
}
