//! Turns the words of a call into values that another process can use.

use crate::driver::Words;
use crate::memory::Effects;
use crate::recorder::Recorder;
use crate::shared::api::{Function, Length, Param};
use crate::shared::includes::{Includer, split_options};
use crate::shared::layout::{IMAGE_3D, Image, Layout};
use crate::shared::wire::{Id, Record, Value};

const WORD: usize = size_of::<usize>();
const CONTEXT_PLATFORM: usize = 0x1084;
const PROGRAM_BINARIES: usize = 0x1166;
/// A longer list is a mistake, which the driver refuses or crashes on.
const LONGEST_LIST: usize = 1 << 16;
const ROOM_FOR_A_BINARY: u64 = 64 << 20;

pub struct Arguments<'a> {
    pub recorder: &'a mut Recorder,
    pub function: &'static Function,
    pub words: &'a Words,
    pub effects: Effects,
    pub gaps: Vec<String>,
}

pub fn id_of(recorder: &Recorder, handle: usize) -> Id {
    if let Some(Value::Object(id)) = recorder.objects.get(&handle) { *id } else { 0 }
}

/// The image that a call creates, and the layout of its pixels.
pub fn new_image(recorder: &Recorder, function: &Function, words: &Words) -> (Image, Layout) {
    let at = function.place_of(Param::Format).unwrap_or(0);
    let ([format], rest) = (recorder.array(words[at]), &words[at + 1..]);
    let (image, size, row_pitch, slice_pitch) = match function.name {
        "clCreateImage2D" => (Image::flat(format), [rest[0], rest[1], 1, 1], rest[2], 0),
        "clCreateImage3D" => (Image::new(IMAGE_3D, format), [rest[0], rest[1], rest[2], 1], rest[3], rest[4]),
        _ => {
            let [kind, width, height, depth, images, row_pitch, slice_pitch] = recorder.array(rest[0]);
            (Image::new(kind & 0xffff_ffff, format), [width, height, depth, images], row_pitch, slice_pitch)
        }
    };
    (image, image.layout(image.region(size), row_pitch, slice_pitch))
}

pub fn image_region(recorder: &Recorder, image: usize, region: usize, pitches: [usize; 2]) -> Layout {
    let image = recorder.images.get(&id_of(recorder, image));
    image.map_or_else(Layout::default, |image| image.layout(recorder.array(region), pitches[0], pitches[1]))
}

impl Arguments<'_> {
    pub fn values(&mut self) -> Vec<Value> {
        let values: Vec<Value> = (0..self.function.params.len()).map(|at| self.value(at)).collect();
        if self.function.is_launch() {
            self.hand_over_arguments();
        }
        if self.function.compiles() {
            self.include_files(&values);
        }
        values
    }

    fn unknown(&mut self, what: &str, word: usize) -> Value {
        self.gaps.push(format!("{what}, in {}", self.function.name));
        Value::Number(word as u64)
    }

    fn layout(&self, length: Length) -> Layout {
        let (recorder, words) = (&*self.recorder, self.words);
        match length {
            Length::Fixed(size) => Layout::plain(size),
            Length::Arg(at) => Layout::plain(words[at]),
            Length::Words(at) => Layout::plain(words[at].saturating_mul(WORD)),
            Length::Rect => {
                Layout::rect(recorder.array(words[4]), recorder.array(words[5]), words[8], words[9])
            }
            Length::ImageRegion => image_region(recorder, words[1], words[4], [words[5], words[6]]),
            Length::NewImage => Layout::plain(new_image(recorder, self.function, words).1.whole()),
        }
    }

    /// `each` gets an item's place and its word.
    fn list(
        &mut self,
        address: usize,
        count: usize,
        each: impl Fn(&mut Self, usize, usize) -> Value,
    ) -> Value {
        let words = self.recorder.words(address, count.min(LONGEST_LIST));
        if words.len() < count {
            self.unknown("a list that cannot be read", address);
        }
        Value::List(words.into_iter().enumerate().map(|(at, word)| each(self, at, word)).collect())
    }

    fn object(&mut self, handle: usize) -> Value {
        match self.recorder.objects.get(&handle) {
            Some(known) => known.clone(),
            None if handle == 0 => Value::Null,
            None => self.unknown("an object that no recorded call made", handle),
        }
    }

    fn text(&self, address: usize, length: usize) -> Value {
        if address == 0 { Value::Null } else { Value::Text(self.recorder.text(address, length)) }
    }

    fn bytes(&mut self, address: usize, size: usize) -> Value {
        match self.recorder.read(address, size) {
            _ if address == 0 => Value::Null,
            bytes if bytes.len() >= size || bytes.len() as u64 > crate::shared::wire::LIMIT => {
                Value::Bytes(bytes)
            }
            _ => self.unknown("memory that cannot be read", address),
        }
    }

    fn in_allocation(&mut self, address: usize) -> Option<Value> {
        let (start, area) = self.recorder.memory.allocation_at(address, Layout::default())?;
        if !self.function.sets_argument() && !self.function.is_free() {
            self.recorder.hand_over(start, &mut self.effects);
        }
        Some(area.pointer(0))
    }

    fn pointer(&mut self, address: usize) -> Value {
        match self.in_allocation(address) {
            Some(pointer) => pointer,
            None if address == 0 => Value::Null,
            None => self.unknown("an address outside SVM and USM", address),
        }
    }

    fn input(&mut self, address: usize, size: usize) -> Value {
        match self.in_allocation(address).or_else(|| self.recorder.memory.awaited_at(address)) {
            Some(pointer) => pointer,
            None => match self.bytes(address, size) {
                Value::Bytes(bytes) => self.recorder.data(bytes),
                other => other,
            },
        }
    }

    fn properties(&mut self, address: usize) -> Value {
        let mut items = Vec::new();
        while let [name, value] = self.recorder.array(address + items.len() * WORD)
            && name != 0
        {
            let value =
                if name == CONTEXT_PLATFORM { self.object(value) } else { Value::Number(value as u64) };
            items.extend([Value::Number(name as u64), value]);
        }
        // A list of counts has an end of its own.
        let ends = if self.function.name == "clCreateSubDevices" { 2 } else { 1 };
        Value::List([items, vec![Value::Number(0); ends]].concat())
    }

    fn value(&mut self, at: usize) -> Value {
        let (param, words, word) = (self.function.params[at], self.words, self.words[at]);
        let (before, number) = (words[at.saturating_sub(1)], |word: usize| Value::Number(word as u64));
        match param {
            Param::Int | Param::Size | Param::Bool | Param::Blocking | Param::Enum | Param::Flags(_) => {
                number(word)
            }
            Param::Status => Value::Status,
            _ if word == 0 => Value::Null,
            Param::Object(_) => self.object(word),
            Param::Objects(_) => self.list(word, before, |this, _, handle| this.object(handle)),
            Param::NewEvent => Value::New(vec![self.recorder.new_id()]),
            Param::NewDevices => {
                Value::New((0..before.min(LONGEST_LIST)).map(|_| self.recorder.new_id()).collect())
            }
            Param::Sizes(length) => self.list(word, self.layout(length).end(), |_, _, size| number(size)),
            Param::Text => self.text(word, 0),
            Param::HeaderNames => self.list(word, words[at - 2], |this, _, name| this.text(name, 0)),
            Param::Sources => {
                let lengths = self.recorder.words(words[at + 1], before);
                self.list(word, before, |this, at, text| {
                    this.text(text, lengths.get(at).copied().unwrap_or(0))
                })
            }
            Param::SourceLengths | Param::Notify => Value::Null,
            Param::Binary => self.bytes(word, words[at + 1]),
            Param::Binaries => {
                let sizes = self.recorder.words(before, words[1]);
                self.list(word, words[1], |this, at, binary| {
                    this.bytes(binary, sizes.get(at).copied().unwrap_or(0))
                })
            }
            Param::Properties => self.properties(word),
            Param::Format => self.list(word, 1, |_, _, format| number(format)),
            Param::Description => self.list(word, 9, |this, at, field| match at {
                0 => number(field & 0xffff_ffff),
                8 => this.object(field),
                _ => number(field),
            }),
            Param::Input(length) => self.input(word, self.layout(length).end()),
            Param::Output(length) => self.in_allocation(word).unwrap_or_else(|| {
                let layout = self.layout(length);
                self.effects.results.insert(self.recorder.block(word, layout)).pointer(0)
            }),
            Param::Scratch(_)
                if (self.function.name, words[1], at) == ("clGetProgramInfo", PROGRAM_BINARIES, 3) =>
            {
                self.list(word, before / WORD, |_, _, _| Value::Zeros(ROOM_FOR_A_BINARY))
            }
            Param::Scratch(length) => Value::Zeros(self.layout(length).end() as u64),
            // Nothing but its value tells that an argument is an object.
            Param::Argument => match self.recorder.objects.get(&self.recorder.array::<1>(word)[0]) {
                Some(object) if before == WORD => Value::List(vec![object.clone()]),
                _ => self.input(word, before),
            },
            Param::Pointer if self.function.name == "clEnqueueSVMUnmap" => {
                self.recorder.unmap(word);
                self.pointer(word)
            }
            Param::Pointer => self.pointer(word),
            Param::Pointers => self.list(word, before, |this, _, address| this.pointer(address)),
            Param::Mapped => match self.recorder.unmap(word) {
                Some(area) => area.pointer(0),
                None => self.unknown("an address that is not mapped", word),
            },
            Param::Callback => Value::Callback,
            // Data with no callback is a mistake that tests make on purpose.
            Param::UserData if before == 0 => Value::Zeros(1),
            Param::UserData => Value::Null,
        }
    }

    fn hand_over_arguments(&mut self) {
        let (kernel, memory) = (id_of(self.recorder, self.words[1]), &self.recorder.memory);
        let direct = memory.arguments.range((kernel, 0)..=(kernel, usize::MAX)).map(|(_, start)| *start);
        let indirect = memory.allocations.iter().filter(|(_, it)| it.is_indirect).map(|(start, _)| *start);
        let (mut starts, mut done) = (Vec::from_iter(direct.chain(indirect)), 0);
        // What is handed over may hold the addresses of more.
        while done < self.effects.shared.len() || !starts.is_empty() {
            done = self.effects.shared.len();
            starts.drain(..).for_each(|start| self.recorder.hand_over(start, &mut self.effects));
            let all = self.recorder.memory.allocations.iter().filter(|_| done < self.effects.shared.len());
            starts.extend(all.filter(|(_, it)| it.is_indirect).map(|(start, _)| *start));
        }
    }

    /// The files may be gone once the test has ended, so they are read now.
    fn include_files(&mut self, values: &[Value]) {
        let program = id_of(self.recorder, self.words[0]);
        let Some(source) = self.recorder.sources.get(&program) else { return };
        let text = |value: &Value| match value {
            Value::Text(text) => String::from_utf8_lossy(text).into_owned(),
            _ => String::new(),
        };
        let passed = match values.get(6) {
            Some(Value::List(names)) => names.iter().map(text).collect(),
            _ => Vec::new(),
        };
        let mut folders = split_options(&text(&values[3])).0;
        folders.push(".".into());
        let read =
            &|file: &std::path::Path| Some(String::from_utf8_lossy(&std::fs::read(file).ok()?).into_owned());
        match (Includer { folders: &folders, passed: &passed, read }).expand(source) {
            Ok(text) => self.recorder.write(&Record::Source { program, text: text.into_bytes() }),
            Err(what) => self.recorder.gap(what),
        }
    }
}
