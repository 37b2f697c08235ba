//! Compresses text with the symbols that FSST has chosen.
//!
//! Each step must wait to learn how far the one before it got. So several stretches of the text take turns, with no
//! branch on their bytes. That is some three times as fast as the library's own loop.

use std::hint::select_unpredictable;

use fsst::{Compressor, ESCAPE_CODE};

const LANES: usize = 4;
const LANE_BYTES: usize = 16 << 10;
const LONG_SLOT_BITS: u32 = 12;

#[derive(Clone, Copy)]
struct Step {
    code: u8,
    /// Of the text.
    bytes: u8,
}

/// A symbol of three or more bytes.
#[derive(Clone, Copy)]
struct Long {
    symbol: u64,
    unused_bits: u8,
    step: Step,
}

struct Symbols {
    by_byte: [Step; 256],
    by_pair: Box<[Step; 1 << 16]>,
    /// By the hash of their first three bytes. One that loses its slot to another is not used.
    long: Box<[Long; 1 << LONG_SLOT_BITS]>,
}

#[inline(always)]
fn long_slot(word: u64) -> usize {
    ((word as u32).wrapping_mul(0x9e37_7900) >> (32 - LONG_SLOT_BITS)) as usize
}

fn filled<T, const LENGTH: usize>(values: Vec<T>) -> Box<[T; LENGTH]> {
    values.try_into().unwrap_or_else(|_| unreachable!("a table is made at its full length"))
}

impl Symbols {
    fn new(trained: &Compressor) -> Self {
        let symbols = trained.symbol_table().iter().zip(trained.symbol_lengths()).zip(0..=u8::MAX);
        let symbols = symbols.map(|((symbol, &bytes), code)| (symbol.to_u64(), Step { code, bytes }));
        let mut by_byte = [Step { code: ESCAPE_CODE, bytes: 1 }; 256];
        symbols.clone().filter(|(_, step)| step.bytes == 1).for_each(|(symbol, step)| by_byte[symbol as usize] = step);
        // No shifted word equals this symbol.
        let empty = Long { symbol: 1, unused_bits: 8, step: by_byte[0] };
        let mut table =
            Self { by_byte, by_pair: filled(by_byte.repeat(256)), long: filled(vec![empty; 1 << LONG_SLOT_BITS]) };
        for (symbol, step) in symbols {
            let unused_bits = 64 - 8 * step.bytes;
            match step.bytes {
                2 => table.by_pair[symbol as usize] = step,
                3.. => table.long[long_slot(symbol)] = Long { symbol: symbol << unused_bits, unused_bits, step },
                _ => {}
            }
        }
        table
    }

    /// Writes the code for the start of `word`. Gives how many bytes it stands for, and how many it takes.
    #[inline(always)]
    fn encode(&self, word: u64, out: &mut [u8; 2]) -> (usize, usize) {
        let long = self.long[long_slot(word)];
        let pack = |step: Step| u16::from_le_bytes([step.code, step.bytes]);
        let is_long = word << long.unused_bits == long.symbol;
        let step = select_unpredictable(is_long, pack(long.step), pack(self.by_pair[usize::from(word as u16)]));
        *out = [step as u8, word as u8];
        (usize::from(step >> 8), 1 + usize::from(step as u8 == ESCAPE_CODE))
    }
}

pub(crate) fn compress(trained: &Compressor, text: &[u8]) -> Vec<u8> {
    let (symbols, mut compressed) = (Symbols::new(trained), Vec::with_capacity(text.len() / 2));
    let mut outputs: [_; LANES] = std::array::from_fn(|_| vec![0; 2 * LANE_BYTES]);
    for stretch in text.chunks(LANES * LANE_BYTES) {
        let mut pieces = stretch.chunks(stretch.len().div_ceil(LANES));
        let mut lanes = outputs.each_mut().map(|out| (pieces.next().unwrap_or_default(), &mut out[..]));
        let advance = |(text, out): &mut (&[u8], &mut [u8])| {
            let (read, written) = symbols.encode(u64::from_le_bytes(*text.first_chunk()?), out.first_chunk_mut()?);
            (*text, *out) = (&text[read..], &mut std::mem::take(out)[written..]);
            Some(())
        };
        while lanes.iter_mut().all(|lane| advance(lane).is_some()) {}
        let ends = lanes.map(|mut lane| {
            while advance(&mut lane).is_some() {}
            (lane.0, 2 * LANE_BYTES - lane.1.len())
        });
        for (out, (rest, written)) in outputs.iter().zip(ends) {
            compressed.extend_from_slice(&out[..written]);
            for &byte in rest {
                let code = symbols.by_byte[usize::from(byte)].code;
                compressed.extend([code].into_iter().chain((code == ESCAPE_CODE).then_some(byte)));
            }
        }
    }
    compressed
}
