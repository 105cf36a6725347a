//! Where the rows of an image or a rectangle lie in the program's memory. The layer is built from this too.

const IMAGE_2D: usize = 0x10f1;
pub const IMAGE_3D: usize = 0x10f2;
const IMAGE_2D_ARRAY: usize = 0x10f3;
const IMAGE_1D_ARRAY: usize = 0x10f5;
/// More rows than this are taken as one block, with their gaps.
const MOST_ROWS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    start: usize,
    /// In bytes, rows and slices.
    size: [usize; 3],
    row_pitch: usize,
    slice_pitch: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Image {
    pub kind: usize,
    /// In bytes.
    pub pixel: usize,
}

impl Layout {
    pub fn plain(bytes: usize) -> Self {
        Self::rect([0; 3], [bytes, 1, 1], 0, 0)
    }

    /// A pitch of 0 leaves no gap.
    pub fn rect(origin: [usize; 3], size: [usize; 3], row_pitch: usize, slice_pitch: usize) -> Self {
        let row_pitch = if row_pitch == 0 { size[0] } else { row_pitch };
        let slice_pitch = if slice_pitch == 0 { row_pitch.saturating_mul(size[1]) } else { slice_pitch };
        let layout = Self { start: 0, size, row_pitch, slice_pitch };
        Self { start: layout.offset(origin), ..layout }
    }

    fn offset(&self, [x, y, z]: [usize; 3]) -> usize {
        let parts = [x, y.saturating_mul(self.row_pitch), z.saturating_mul(self.slice_pitch)];
        parts.into_iter().fold(self.start, usize::saturating_add)
    }

    /// Of the last row.
    pub fn end(&self) -> usize {
        let [bytes, rows, slices] = self.size;
        if self.size.contains(&0) { 0 } else { self.offset([bytes, rows - 1, slices - 1]) }
    }

    /// With the gap after the last row, which the memory of a new image must have.
    pub fn whole(&self) -> usize {
        self.offset([0, 0, self.size[2]])
    }

    /// The offset and the length of each part without a gap.
    pub fn parts(&self) -> Vec<(usize, usize)> {
        let [bytes, rows, slices] = self.size;
        let (count, span) = (rows.saturating_mul(slices), self.end().saturating_sub(self.start));
        if count > MOST_ROWS || span <= count.saturating_mul(bytes) {
            return vec![(self.start, span)];
        }
        (0..count).map(|row| (self.offset([0, row % rows, row / rows]), bytes)).collect()
    }
}

impl Image {
    /// `format` is a `cl_image_format` as one word.
    pub fn new(kind: usize, format: usize) -> Self {
        let channels = match format & 0xffff_ffff {
            0x10b0 | 0x10b1 | 0x10b8 | 0x10b9 | 0x10bd => 1,
            0x10b2 | 0x10b3 | 0x10ba => 2,
            0x10b4 | 0x10bb | 0x10bf => 3,
            _ => 4,
        };
        let pixel = match format >> 32 {
            0x10d4 | 0x10d5 => 2,
            0x10d6 | 0x10df | 0x10e0 => 4,
            0x10d0 | 0x10d2 | 0x10d7 | 0x10da => channels,
            0x10d1 | 0x10d3 | 0x10d8 | 0x10db | 0x10dd => 2 * channels,
            _ => 4 * channels,
        };
        Self { kind, pixel }
    }

    pub fn flat(format: usize) -> Self {
        Self::new(IMAGE_2D, format)
    }

    /// The whole of it, from the width, height, depth and array size of its description.
    pub fn region(&self, [width, height, depth, images]: [usize; 4]) -> [usize; 3] {
        match self.kind {
            IMAGE_2D => [width, height, 1],
            IMAGE_3D => [width, height, depth],
            IMAGE_2D_ARRAY => [width, height, images],
            IMAGE_1D_ARRAY => [width, images, 1],
            _ => [width, 1, 1],
        }
    }

    pub fn layout(&self, [width, rows, slices]: [usize; 3], row_pitch: usize, slice_pitch: usize) -> Layout {
        let (rows, slices) = if self.kind == IMAGE_1D_ARRAY { (1, rows) } else { (rows, slices) };
        let slice_pitch = if slices > 1 { slice_pitch } else { 0 };
        Layout::rect([0; 3], [width.saturating_mul(self.pixel), rows, slices], row_pitch, slice_pitch)
    }
}
