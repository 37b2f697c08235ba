//! Masks, against a flag at a time, and views, against Arrow's.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use staffa_common::{bits, byte_view};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_view_is_the_one_that_arrow_makes(text in prop::collection::vec(any::<u8>(), 0..20), buffer: u32, offset: u32) {
        prop_assert_eq!(byte_view::view_at(&text, buffer, offset), arrow::array::make_view(&text, buffer, offset));
    }

    #[test]
    fn a_mask_picks_what_its_flags_do(draws in prop::collection::vec(any::<u8>(), 0..300), share: u8) {
        let flags = Vec::from_iter(draws.iter().map(|&draw| u8::from(draw <= share)));
        let picked = Vec::from_iter((7..).zip(&flags).filter(|(_, flag)| **flag == 1).map(|(row, _)| row));
        let (mask, mut positions) = (Vec::from_iter(bits::of_flags(&flags)), vec![3]);
        bits::append_positions(&mask, 7, &mut positions);
        prop_assert_eq!(positions, [&[3], &picked[..]].concat());
        let mut narrow = Vec::from_iter((7u32..).take(flags.len()));
        let mut wide = Vec::from_iter(narrow.iter().map(|&row| -i64::from(row)));
        bits::retain(&mut narrow, &mask);
        bits::retain(&mut wide, &mask);
        prop_assert_eq!(wide, Vec::from_iter(picked.iter().map(|&row| -i64::from(row))));
        prop_assert_eq!(narrow, picked);
    }
}
