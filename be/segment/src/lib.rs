//! Encodings, the segment file, and filters on encoded blocks.
