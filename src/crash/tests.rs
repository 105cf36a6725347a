//! Whole backtraces, and what is read from them.

mod properties;

use super::*;
use crate::model::crash::{Crash, Site};

fn is_vendor(path: &str) -> bool {
    path.contains("libacme") || path.contains("libOpenCL")
}

fn read(text: &str) -> Crash {
    describe_pasted(text, is_vendor)
}

fn signature(text: &str) -> String {
    read(text).signature.unwrap_or_else(|| panic!("no signature for:\n{text}"))
}

/// A gdb stack of `function@module` words.
fn stack(frames: &str) -> String {
    let lines = frames.split_whitespace().enumerate().map(|(n, frame)| {
        let (function, module) = frame.split_once('@').unwrap_or((frame, ""));
        let from = if module.is_empty() { String::new() } else { format!(" from /opt/{module}.so.1") };
        let frame = format!("0x00007f00000{n:02}abc in {function} (){from}");
        format!("#{n}  {}\n", if function == "signal" { "<signal handler called>" } else { &frame })
    });
    lines.collect()
}

fn threads(signal_line: &str, stacks: &[&str]) -> String {
    let threads = stacks.iter().enumerate().rev().map(|(at, frames)| {
        format!("\nThread {} (Thread 0x7f00 (LWP {})):\n{}", at + 1, 100 + at, stack(frames))
    });
    format!("{signal_line}\n{}", threads.collect::<String>())
}

const BUG: &str = "acme::Image::check@libacme acme::Queue::fill@libacme clEnqueueFillImage@libacme main";

#[test]
fn one_bug_has_one_signature_in_every_style() {
    let pastes = [
        "#0  0x00007f1 in acme::Image::check(unsigned long const*) const ()
   from /a b/libacme.so.2.1
#1  0x00007f2 in acme::Queue::fill(acme::Ptr<acme::Image> const&,
    int) () from /a b/libacme.so.2.1
--Type <RET> for more, q to quit, c to continue without paging--
#2  0x00007f3 in clEnqueueFillImage () from
/a b/libacme.so.2.1
#3  0x00005f3 in other_caller (n=3) at t.c:4",
        "2024-03-01T10:00:00.1234567Z \x1b[1m#0  0x0000000000000000 in ?? ()\x1b[0m\r
2024-03-01T10:00:00.1234567Z #1  0x00007f1 in _ZNK4acme5Image5checkEPKm () from /x/libacme.so\r
2024-03-01T10:00:00.1234567Z #2  0x00007f2 in _ZN4acme5Queue4fillEv () from /x/libacme.so\r
2024-03-01T10:00:00.1234567Z #3  0x00007f3 in clEnqueueFillImage () from /x/libacme.so\r",
        "Stack dump:
 #0 0x00007f01 llvm::sys::PrintStackTrace(llvm::raw_ostream&, int) (/l/libLLVM-15.so.1+0xe5c2d1)
 #1 0x00007f02 (/l/libLLVM-15.so.1+0xe5c7fb)
 #2 0x00007f03 (/lib/x86_64-linux-gnu/libc.so.6+0x42520)
 #3 0x00007f04 acme::Image::check(unsigned long const*) const (/x/libacme.so+0x11)
 #4 0x00007f05 acme::Queue::fill() (/x/libacme.so+0x22)
 #5 0x00007f06 clEnqueueFillImage (/x/libacme.so+0x33)
 #6 0x00005f07 main /src/t.c:4:2",
        "0  libLLVM.so.15 0x00007f0000000001 llvm::sys::PrintStackTrace(llvm::raw_ostream&, int) + 49
1  libc.so.6     0x00007f0000000002
2  libacme.so    0x00007f0000000003 acme::Image::check(unsigned long const*) const + 12
3  libacme.so    0x00007f0000000004 acme::Queue::fill() + 1
4  libacme.so    0x00007f0000000005 clEnqueueFillImage + 7",
        "==7==ERROR: AddressSanitizer: SEGV on unknown address 0x000000000000 (pc 0x7f1 bp 0x1 sp 0x2 T0)
    #0 0x7f01 in __interceptor_memcpy ../../src/libsanitizer/common.inc:827
    #1 0x7f02 in acme::Image::check(unsigned long const*) const (/x/libacme.so+0x11) (BuildId: 12ab)
    #2 0x7f03 in acme::Queue::fill() (/x/libacme.so+0x22)
    #3 0x7f04 in clEnqueueFillImage (/x/libacme.so+0x33)

Thread T1 created by T0 here:
    #0 0x7f05 in spawn /src/t.c:9",
        "        Signal: 11 (SEGV)
                Stack trace of thread 12:
                #0  0x00007f0001 raise (libc.so.6 + 0x3bfb2)
                #1  0x00007f0002 crash_handler (app + 0x12)
                #2  0x00007f0003 n/a (libc.so.6 + 0x3c050)
                #3  0x00007f0004 _ZNK4acme5Image5checkEPKm (libacme.so.2 + 0x11)
                #4  0x00007f0005 _ZN4acme5Queue4fillEv (libacme.so.2 + 0x22)
                #5  0x00007f0006 clEnqueueFillImage (libacme.so.2 + 0x33)

                Stack trace of thread 11:
                #0  0x00007f0007 main (app + 0x99)",
        "[n1:77] Signal: Segmentation fault (11)
[n1:77] [ 0] /lib/libpthread.so.0(+0x12980)[0x7f01]
[n1:77] [ 1] /x/libacme.so(_ZNK4acme5Image5checkEPKm+0x1f)[0x7f02]
[n1:77] [ 2] /x/libacme.so(_ZN4acme5Queue4fillEv+0x2) [0x7f03]
[n1:77] [ 3] /x/libacme.so(clEnqueueFillImage+0x3)[0x7f04]",
        "* thread #1, name = 'app', stop reason = signal SIGSEGV: invalid address (fault address: 0x0)
  * frame #0: 0x00007f01 libacme.so`acme::Image::check(unsigned long const*) const + 12
    frame #1: 0x00007f02 libacme.so`acme::Queue::fill(this=0x1) at queue.cpp:12:3 [opt]
    frame #2: 0x00007f03 libacme.so`clEnqueueFillImage + 7",
        "==9== Conditional jump or move depends on uninitialised value(s)
==9==    at 0x4001: harmless (t.c:1)
==9== Process terminating with default action of signal 11 (SIGSEGV)
==9==    at 0x4C01: acme::Image::check(unsigned long const*) const (in /x/libacme.so)
==9==    by 0x4C02: acme::Queue::fill() (in /x/libacme.so)
==9==    by 0x4C03: clEnqueueFillImage (in /x/libacme.so)",
        "Thread 1 (LWP 5):
#0  0x00007f0000001010 in acme::Image::check (this=..., s=0x1 \"at x:1) from (\") at image.cpp:3
#1  acme::Queue::fill (this=...) at queue.cpp:12
        local = 3
#2  0x00007f0000001030 in clEnqueueFillImage (q=...) at api.cpp:99
7f0000000000-7f0000001000 r--p 00000000 08:01 12 /x/libacme.so.2.1
7f0000001000-7f0000002000 r-xp 00001000 08:01 12 /x/libacme.so.2.1",
    ];
    for paste in pastes {
        let crash = read(paste);
        assert_eq!(crash.function.as_deref(), Some("acme::Image::check"), "{paste}");
        assert_eq!(crash.module.as_deref(), Some("libacme.so"), "{paste}");
        assert_eq!(signature(paste), signature(&stack(BUG)), "{paste}\n{:#?}", crash.stack);
    }
}

#[test]
fn the_machinery_above_a_crash_is_skipped() {
    for above in [
        "__pthread_kill_implementation __GI_raise __GI_abort __assert_fail_base __assert_fail",
        "??@libc raise@libc abort@libc ??@libstdc++ std::terminate() __cxa_throw std::__throw_length_error",
        "abort@libc demangling_terminate_handler@libacme std::__terminate@libacme __cxa_throw@libacme",
        "raise@libc on_fault signal",
        "_exit@libc on_fault signal __memmove_avx_unaligned_erms",
        "abort@libc NEO::abortExecution()@libacme",
    ] {
        assert_eq!(signature(&stack(&format!("{above} {BUG}"))), signature(&stack(BUG)), "{above}");
    }
    assert_eq!(read(&stack("on_alarm signal pause@libc main")).function.as_deref(), Some("on_alarm"));
}

#[test]
fn callers_do_not_split_a_bug_and_other_bugs_differ() {
    let of = |frames: &str| signature(&stack(frames));
    assert_eq!(of("acme_copy@libacme test_a main"), of("acme_copy@libacme helper@libmine test_b"));
    assert_eq!(
        of("f@libacme clFinish@libacme clFinish@libOpenCL"),
        of("f@libacme clFinish@libacme g@libacme")
    );
    let bugs =
        ["f@libacme g@libacme", "f@libacme h@libacme", "f@libother g@libother", "??@libacme", "f main"];
    let distinct: std::collections::BTreeSet<_> = bugs.into_iter().map(of).collect();
    assert_eq!(distinct.len(), bugs.len());
}

#[test]
fn a_stripped_frame_is_named_by_its_offset() {
    let at = |address: &str| format!("#0  {address} in ?? () from /lib/libacme.so.1");
    assert_eq!(signature(&at("0x00007f1111111abc")), signature(&at("0x00007f2222222abc")));
    assert_ne!(signature(&at("0x00007f1111111abc")), signature(&at("0x00007f1111111def")));
    let mapped =
        at("0x00007f1111111abc") + "\n7f1111110000-7f1111120000 r-xp 00003000 08:01 9 /lib/libacme.so.1.2";
    assert_eq!(read(&mapped).function.as_deref(), Some("libacme.so+0x4abc"));
}

#[test]
fn stripped_frames_match_between_gdb_and_a_programs_own_handler() {
    let printed = "./app[0x4052b8]\n/lib/libc.so.6(+0x46210) [0x7f17662c1210]
/lib/libacme.so.1(+0x1d9d30) [0x7f1764564d30]\n/lib/libacme.so.1(+0x3041d3) [0x7f176468f1d3]\nAborted";
    let walked = "0x00007ffff0001d30 in ?? () from /usr/lib/libacme.so\n(gdb) up
#1  0x00007ffff01231d3 in ?? () from /usr/lib/libacme.so\n(gdb) quit";
    assert_eq!(signature(printed), signature(walked));
}

#[test]
fn a_stack_that_says_nothing_has_no_signature() {
    for text in [
        "",
        "Segmentation fault (core dumped)",
        &stack("?? ??"),
        &stack("raise@libc abort@libc"),
        &stack("main"),
    ] {
        assert_eq!(read(text).signature, None, "{text}");
    }
    let logged = read("app[7]: segfault at 100 ip 00007f1 sp 00007ff error 4 in libacme.so.5[7f000+1000]");
    assert_eq!((logged.signature, logged.module.as_deref()), (None, Some("libacme.so")));
}

#[test]
fn the_stop_line_alone_names_the_crash() {
    for (line, function) in [
        ("0x00007ffff5da98ee in acme::Image::check() const () from /x/libacme.so", "acme::Image::check"),
        ("acme::Image::check (this=0x0) at image.cpp:3\n3\t  return size;", "acme::Image::check"),
    ] {
        let crash = read(&format!(
            "Thread 3 \"app\" received signal SIGBUS, Bus error.\n[Switching to Thread 0x7 (LWP 4)]\n{line}"
        ));
        assert_eq!((crash.function.as_deref(), crash.signal.as_deref()), (Some(function), Some("SIGBUS")));
        assert!(crash.signature.is_some());
    }
}

#[test]
fn the_faulting_thread_is_found_with_or_without_a_signal_line() {
    let stacks =
        ["futex_wait@libc clFinish@libacme main", BUG.trim_end_matches(" main"), "syscall@libc idle@libacme"];
    for line in ["Thread 2 \"app\" received signal SIGSEGV, x", "[Current thread is 2 (LWP 101)]", ""] {
        assert_eq!(signature(&threads(line, &stacks)), signature(&stack(BUG)), "{line}");
    }
}

#[test]
fn a_kernel_is_signed_by_its_name_and_signal() {
    let of =
        |signal: &str, frames| read(&threads(&format!("Program received signal {signal}, x"), &[frames]));
    let worker = of("SIGSEGV", "k x::Kernel::RunGroup@libacme steal@libacme");
    assert!(worker.in_kernel && worker.function.as_deref() == Some("k") && worker.site == Site::Unknown);
    assert_eq!(
        worker.signature,
        of("SIGSEGV", "sin@libacme_svml k x::Kernel::RunGroup@libacme main").signature
    );
    assert_ne!(worker.signature, of("SIGFPE", "k x::Kernel::RunGroup@libacme steal@libacme").signature);
    let gpu = read(
        "Thread 1 \"app\" received signal CUDA_EXCEPTION_14, Warp Illegal Address.
[Switching focus to CUDA kernel 0, grid 1, block (0,0,0), thread (0,0,0), device 0, sm 0, warp 0, lane 0]
0x0000555555d6a0f0 in fill<int><<<(1,1,1),(32,1,1)>>> (p=0x0) at fill.cu:5",
    );
    assert!(gpu.in_kernel && gpu.function.as_deref() == Some("fill") && gpu.signature.is_some());
}

#[test]
fn a_worker_that_dies_while_the_backend_unloads_is_one_bug() {
    let of = |main, worker| read(&threads("Thread 2 \"app\" received signal SIGSEGV, x", &[main, worker]));
    let exiting = "_dl_close __dlclose ~Globals@libacme __run_exit_handlers __GI_exit main";
    let crash = of(exiting, "?? ??");
    assert_eq!((crash.headline().as_str(), crash.site), ("SIGSEGV while libacme.so unloads", Site::Backend));
    assert_eq!(crash.signature, of("_exit@libc main", "work@libacme run@libacme").signature);
    let gone = threads("[Current thread is 2]", &["_exit@libc main", "?? ??"]);
    assert_eq!(read(&gone).signature, None);
    assert_eq!(crash.signature, read(&(gone + "1000-2000 r-xp 00000000 08:01 9 /x/libacme.so")).signature);
    assert_eq!(of(exiting, "mine@libtest").site, Site::Test);
    assert!(!of("clFinish@libacme main", "work@libacme").while_unloading);
}

#[test]
fn a_corrupt_heap_is_signed_by_its_test() {
    for above in [
        "raise abort __libc_message malloc_printerr _int_free",
        "_int_malloc malloc",
        "abort@libc ??@libc free@libc",
    ] {
        let mut crash = read(&stack(&format!("{above} {BUG}")));
        assert_eq!(
            (crash.corrupt_heap, &crash.signature, crash.site),
            (true, &None, Site::Unknown),
            "{above}"
        );
        crash.belongs_to("unit/a");
        assert!(crash.signature.is_some());
    }
    assert!(!read(&stack(&format!("abort __cxa_throw malloc {BUG}"))).corrupt_heap);
}

#[test]
fn a_hang_is_named_by_the_thread_that_waits_in_the_backend() {
    let idle = "syscall@libc worker_loop@libacme start_thread";
    let text = threads(
        "",
        &["pthread_join@libc main", "usleep@libc wait@libc Queue::drain@libacme clFinish@libacme t", idle],
    );
    assert_eq!(read(&text).headline(), "hang in Queue::drain (libacme.so)");
    assert_ne!(signature(&text), signature(&stack("Queue::drain@libacme clFinish@libacme t")));
}

#[test]
fn an_overflow_is_one_bug_wherever_its_cycle_broke_off() {
    let cycle = "even@libx odd@libx ".repeat(20);
    assert_eq!(signature(&stack(&cycle)), signature(&stack(&format!("odd@libx {cycle}"))));
}

#[test]
fn a_host_library_works_for_whoever_called_it() {
    let site = |caller: &str| {
        read(&format!("#0 0x7f01 in f () from /usr/lib/libz.so.1\n#1 0x7f02 in g () from {caller}")).site
    };
    assert_eq!((site("/x/libacme.so"), site("/x/libmine.so")), (Site::Backend, Site::Unknown));
}

#[test]
fn the_handlers_of_glog_and_the_jvm_name_the_crash() {
    let glog = read(
        "*** SIGSEGV (@0x0) received by PID 7 (TID 0x7f1c) from PID 0; stack trace: ***
    @     0x7f1c2a05b050 (unknown)
    @     0x7f1c2a3f1109 acme_store()
    @     0x7f1c2a3f1129 acme_copy()
    @     0x55d0c8a011d2 main",
    );
    assert_eq!(glog.function.as_deref(), Some("acme_store"));
    let jvm = read(
        "#  SIGSEGV (0xb) at pc=0x00007f1c2a3f1109, pid=7, tid=8
Native frames: (J=compiled Java code, j=interpreted, Vv=VM code, C=native code)
C  [libacme.so+0x1109]  acme_store+0x10
C  [libacme.so+0x1129]  acme_copy+0x18",
    );
    assert_eq!(jvm.headline(), "SIGSEGV in acme_store (libacme.so)");
}

#[test]
fn a_shader_and_a_bad_handle_are_not_the_drivers_code() {
    let read = |text: &str| describe_pasted(text, |path| path.contains("libvulkan"));
    let in_shader = stack("?? cs_exec_fn@libvulkan_lvp lp_cs_tpool_worker@libvulkan_lvp");
    for (text, site, in_kernel) in [
        (in_shader.clone(), Site::Unknown, true),
        (in_shader.replace("0x00007f0000000abc", "0x0000000000000000"), Site::Backend, false),
        (stack("vkQueueSubmit@libvulkan main@test"), Site::Unknown, false),
        (stack("abort@libc vkQueueSubmit@libvulkan main@test"), Site::Unknown, false),
        (stack("lvp_CreateDevice@libvulkan_lvp vkCreateDevice@libvulkan main@test"), Site::Backend, false),
    ] {
        let crash = read(&text);
        assert_eq!((crash.site, crash.in_kernel), (site, in_kernel), "{text}");
    }
}

#[test]
fn a_librarys_own_fatal_path_is_skipped_and_its_stored_signature_still_matches() {
    let aborts =
        |path: &str, place: &str| read(&stack(&format!("raise@libc abort@libc {path} {place}@libacme main")));
    let deep = "acme_die@libacme acme::LogFatal@libacme acmeCheckFailed@libacme";
    let (alloc, copy) = (aborts(deep, "acme_alloc"), aborts(deep, "acme_copy"));
    assert_eq!(alloc.function.as_deref(), Some("acme_alloc"));
    assert!(!alloc.has_signature(copy.signature.as_ref()));
    let stored = crate::model::text::short_hash([
        "crash",
        "libacme.so!acme_die",
        "libacme.so!acme::LogFatal",
        "libacme.so!acmeCheckFailed",
    ]);
    assert!(alloc.has_signature(Some(&stored)) && copy.has_signature(Some(&stored)));

    // This signature told the bugs apart, so it stays.
    let shallow = aborts("acme_die@libacme", "acme_alloc");
    let stored = crate::model::text::short_hash(["crash", "libacme.so!acme_die", "libacme.so!acme_alloc"]);
    assert_eq!((shallow.signature, shallow.function), (Some(stored), Some("acme_alloc".into())));

    let called = read(&stack("raise@libc abort@libc acme_assert@libacme check@app main"));
    assert_eq!((called.function.as_deref(), called.site), (Some("acme_assert"), Site::Backend));
    let faulted = read(&threads("Program received signal SIGSEGV", &["acme_die@libacme acme_copy@libacme"]));
    assert_eq!(faulted.function.as_deref(), Some("acme_die"));
}

#[test]
fn the_reports_of_other_runtimes_name_their_place() {
    for (text, module, function) in [
        (
            "#0  0x00007f01 in fill () at /x/libacme.so.2\n#1  0x00005f02 in main ()",
            Some("libacme.so"),
            "fill",
        ),
        (
            "0x00007f01 in a::fill() () from /x/libacme.so\n#0  0x00007f01 in a::fi",
            Some("libacme.so"),
            "a::fill",
        ),
        (
            "    @ 0x7f01  google::LogMessage::Fail()\n    @ 0x7f02  a::fill()\n    @ 0x7f03  main",
            None,
            "a::fill",
        ),
        (
            "  0  /x/libucs.so.0(+0x10) [0x7f01]\n  1  /x/libacme.so(fill+0x8) [0x7f02]",
            Some("libacme.so"),
            "fill",
        ),
        (" 0 0x0000000000001000 fill()  /x/a.c:4\n 1 0x0000000000002000 main()  ???:0", None, "fill"),
        (
            "frame #0: c10::Error::Error(int) + 0x4 (0x7f01 in /x/libc10.so)\n\
             frame #1: a::fill(int) + 0x8 (0x7f02 in /x/libacme.so)\nframe #2: python() [0x4001]",
            Some("libacme.so"),
            "a::fill",
        ),
        ("# Problematic frame:\n# C  [libacme.so+0x10]  fill+0x8\n", Some("libacme.so"), "fill"),
        (
            "Thread 0x01 (most recent call first):\n  File \"/a.py\", line 1 in idle\n\n\
             Current thread 0x02 (most recent call first):\n  File \"/a.py\", line 9 in fill\n",
            None,
            "fill",
        ),
        (
            "stack backtrace:\n   0: __rustc::rust_begin_unwind\n   1: core::panicking::panic_fmt\n   \
             2: <a::Image<T> as a::Fill>::fill\n        at ./a.rs:3:1\n   3: a::main",
            None,
            "a::Image::fill",
        ),
        (
            "[7] signal 11 (1): Segmentation fault\nfill at /x/libacme.so (unknown line)",
            Some("libacme.so"),
            "fill",
        ),
    ] {
        let crash = read(text);
        assert_eq!((crash.module.as_deref(), crash.function.as_deref()), (module, Some(function)), "{text}");
        assert!(crash.signature.is_some(), "{text}");
    }
}
