//! What nodes tell each other before an exchange, so that kernels above it are as narrow as on one node.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use staffa_common::Result;
use staffa_segment::Dictionary;

use super::Mesh;
use crate::packing::{Known, pack_dictionary, unpack_dictionary};
use crate::pipeline::Pipeline;
use crate::vector::{Kind, Shape};

/// A column's dictionaries go ahead of its rows if they are no larger than this in all.
const MAX_ENTRIES: usize = 1 << 12;
const MAX_BYTES: usize = 256 << 10;

/// What holds for the rows that one node will send.
#[derive(Serialize, Deserialize)]
struct Outline {
    /// Each column's values, and whether it has NULLs.
    columns: Vec<(Extent, bool)>,
    max_rows: u64,
    is_filtered: bool,
}

/// A [`Kind`], on its way.
#[derive(Serialize, Deserialize)]
enum Extent {
    Int(i64, i64),
    Wide,
    Float,
    /// Each dictionary's name and entries.
    Text(Option<Vec<(u64, Bytes)>>),
}

/// Widens the pipeline's shapes and bounds to hold the rows of every node, if this one `receives` them.
pub fn agree_on_shapes(mesh: &Mesh, pipeline: &mut Pipeline, receives: impl Fn(usize) -> bool) -> Result<Known> {
    let mut known = Known::default();
    let extent = |(_, shape): &(_, Shape)| (Extent::of(&shape.kind, mesh.place, &mut known), shape.nullable);
    let columns = pipeline.layout.0.iter().map(extent).collect();
    let own = Outline { columns, max_rows: pipeline.max_rows, is_filtered: pipeline.is_filtered };
    for theirs in mesh.tell::<Outline>(&own, receives)?.into_iter().filter(|theirs| theirs.max_rows > 0) {
        for ((_, shape), (extent, nullable)) in pipeline.layout.0.iter_mut().zip(theirs.columns) {
            *shape = shape.union(&Shape { data_type: shape.data_type, kind: extent.into_kind(&mut known)?, nullable });
        }
        pipeline.max_rows = pipeline.max_rows.saturating_add(theirs.max_rows);
        pipeline.is_filtered |= theirs.is_filtered;
    }
    Ok(known)
}

fn are_small(dictionaries: &[Arc<Dictionary>]) -> bool {
    dictionaries.iter().map(|own| own.entries()).sum::<usize>() <= MAX_ENTRIES
        && dictionaries.iter().map(|own| own.values().total_buffer_bytes_used()).sum::<usize>() <= MAX_BYTES
}

impl Extent {
    fn of(kind: &Kind, place: usize, known: &mut Known) -> Self {
        let named = |dictionary: &Arc<Dictionary>| {
            let (unused, mut bytes) = ((place as u64) << 32 | known.names.len() as u64, Vec::new());
            pack_dictionary(dictionary, &mut bytes);
            (*known.names.entry(dictionary.id()).or_insert(unused), bytes.into())
        };
        match kind {
            &Kind::Int { min, max } => Self::Int(min, max),
            Kind::Wide => Self::Wide,
            Kind::Float => Self::Float,
            Kind::Text(all) => {
                Self::Text(all.as_deref().filter(|all| are_small(all)).map(|all| all.iter().map(named).collect()))
            }
        }
    }

    fn into_kind(self, known: &mut Known) -> Result<Kind> {
        // Two columns may share a dictionary, and must go on doing so.
        let keep =
            |(name, bytes): (u64, Bytes)| Ok(known.named.entry(name).or_insert(unpack_dictionary(&bytes)?).clone());
        Ok(match self {
            Self::Int(min, max) => Kind::Int { min, max },
            Self::Wide => Kind::Wide,
            Self::Float => Kind::Float,
            Self::Text(all) => Kind::Text(all.map(|all| all.into_iter().map(keep).collect::<Result<_>>()).transpose()?),
        })
    }
}
