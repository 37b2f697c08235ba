//! Chooses the order of inner joins, and which side of each is held in memory.
//!
//! Up to ten relations, every bushy tree is considered. Past that, the cheapest joins are made first until ten are left.

use std::collections::BTreeSet;

const EXHAUSTIVE_RELATIONS: usize = 10;
/// Costs for each row. A probe row that cannot match is mostly dropped in its scan, by the join's filter.
const BUILD_COST: f64 = 4.0;
const PROBE_COST: f64 = 0.25;
const OUTPUT_COST: f64 = 1.0;

/// One relation's column in a set of columns that must be equal.
pub struct Key {
    pub relation: usize,
    pub distinct: f64,
    pub table_rows: f64,
}

pub struct JoinGraph {
    pub rows: Vec<f64>,
    pub classes: Vec<Vec<Key>>,
    /// The relations that each other condition reads, and the share of rows that pass it.
    pub filters: Vec<(BTreeSet<usize>, f64)>,
}

#[derive(Clone)]
pub enum Tree {
    Relation(usize),
    Join { probe: Box<Tree>, build: Box<Tree> },
}

/// Some relations, already joined.
struct Group {
    tree: Tree,
    relations: BTreeSet<usize>,
    rows: f64,
}

fn join_cost(left_rows: f64, right_rows: f64, rows: f64) -> f64 {
    left_rows.min(right_rows) * BUILD_COST + left_rows.max(right_rows) * PROBE_COST + rows * OUTPUT_COST
}

fn join_trees(left: (Tree, f64), right: (Tree, f64)) -> Tree {
    let (probe, build) = if left.1 >= right.1 { (left.0, right.0) } else { (right.0, left.0) };
    Tree::Join { probe: Box::new(probe), build: Box::new(build) }
}

impl JoinGraph {
    /// The best tree, and the rows that it gives.
    pub fn cheapest(&self) -> (Tree, f64) {
        let single =
            |(index, &rows): (usize, &f64)| Group { tree: Tree::Relation(index), relations: [index].into(), rows };
        let mut groups: Vec<Group> = self.rows.iter().enumerate().map(single).collect();
        while groups.len() > EXHAUSTIVE_RELATIONS {
            self.join_cheapest_pair(&mut groups);
        }
        self.search(&groups)
    }

    pub fn rows_of(&self, relations: &BTreeSet<usize>) -> f64 {
        // Logarithms, since a product over many relations leaves the range of a float.
        let mut rows: f64 = relations.iter().map(|&relation| self.rows[relation].ln()).sum();
        // For each pair that shares keys: how many, the product of their values, and the smaller table.
        let mut pairs = std::collections::BTreeMap::<(usize, usize), (usize, f64, f64)>::new();
        for class in &self.classes {
            let keys: Vec<&Key> = class.iter().filter(|key| relations.contains(&key.relation)).collect();
            let Some(fewest) = keys.iter().map(|key| key.distinct).reduce(f64::min) else { continue };
            rows += fewest.ln() - keys.iter().map(|key| key.distinct.ln()).sum::<f64>();
            for (left, right) in keys
                .iter()
                .flat_map(|left| keys.iter().map(move |right| (left, right)))
                .filter(|(left, right)| left.relation < right.relation)
            {
                let (count, values, _) = pairs.get(&(left.relation, right.relation)).copied().unwrap_or_default();
                let pair = (
                    count + 1,
                    values + left.distinct.max(right.distinct).ln(),
                    left.table_rows.min(right.table_rows).max(1.0),
                );
                pairs.insert((left.relation, right.relation), pair);
            }
        }
        // The parts of a composite key are not independent: together they have no more values than the table has rows.
        rows += pairs
            .values()
            .filter(|(count, ..)| *count > 1)
            .map(|(_, values, table_rows)| (values - table_rows.ln()).max(0.0))
            .sum::<f64>();
        rows +=
            self.filters.iter().filter(|(read, _)| read.is_subset(relations)).map(|(_, share)| share.ln()).sum::<f64>();
        rows.exp().clamp(1.0, 1e30)
    }

    fn join_cheapest_pair(&self, groups: &mut Vec<Group>) {
        let shares_key = |left: &Group, right: &Group| {
            let has = |class: &[Key], group: &Group| class.iter().any(|key| group.relations.contains(&key.relation));
            self.classes.iter().any(|class| has(class, left) && has(class, right))
        };
        // Only the partners of the smallest group are tried, which keeps a join of hundreds of tables quick to plan.
        groups.sort_by(|left, right| right.rows.total_cmp(&left.rows));
        let Some(smallest) = groups.pop() else { return };
        let rows_with = |other: &Group| match shares_key(other, &smallest) {
            true => self.rows_of(&(&other.relations | &smallest.relations)),
            false => other.rows * smallest.rows,
        };
        let choices = groups.iter().enumerate().map(|(index, other)| (index, rows_with(other), other.rows));
        let cost = |&(_, rows, other_rows): &(usize, f64, f64)| join_cost(other_rows, smallest.rows, rows);
        let Some((index, rows, _)) = choices.min_by(|left, right| cost(left).total_cmp(&cost(right))) else { return };
        let other = groups.swap_remove(index);
        let relations = &other.relations | &smallest.relations;
        groups.push(Group {
            tree: join_trees((other.tree, other.rows), (smallest.tree, smallest.rows)),
            relations,
            rows,
        });
    }

    /// Dynamic programming over subsets of `groups`, each written as a bit mask.
    fn search(&self, groups: &[Group]) -> (Tree, f64) {
        #[derive(Clone, Copy, Default)]
        struct Best {
            rows: f64,
            cost: f64,
            left: usize,
        }
        fn tree(set: usize, best: &[Best], groups: &[Group]) -> (Tree, f64) {
            let Best { rows, left, .. } = best[set];
            match left {
                0 => (groups[set.ilog2() as usize].tree.clone(), rows),
                _ => (join_trees(tree(left, best, groups), tree(set ^ left, best, groups)), rows),
            }
        }
        let mut best = vec![Best::default(); 1 << groups.len()];
        for set in 1..best.len() {
            if set.is_power_of_two() {
                best[set].rows = groups[set.ilog2() as usize].rows;
                continue;
            }
            let members = groups.iter().enumerate().filter(|(index, _)| set >> index & 1 == 1);
            let rows = self.rows_of(&members.flat_map(|(_, group)| group.relations.iter().copied()).collect());
            let splits =
                std::iter::successors(Some((set - 1) & set), |&left| Some((left - 1) & set).filter(|&next| next > 0));
            let choices = splits.filter(|&left| left > set ^ left).map(|left| {
                let (left_best, right_best) = (best[left], best[set ^ left]);
                Best {
                    rows,
                    cost: left_best.cost + right_best.cost + join_cost(left_best.rows, right_best.rows, rows),
                    left,
                }
            });
            best[set] = choices.min_by(|left, right| left.cost.total_cmp(&right.cost)).unwrap_or_default();
        }
        tree(best.len() - 1, &best, groups)
    }
}
