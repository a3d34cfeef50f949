//! The best rows of each group. Arrow's row format makes bytes of a key or a value of any type.

use std::collections::BinaryHeap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder, LargeListBuilder, ListArray,
    UInt64Array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use crate::exprs::Summary;
use crate::types::take;

/// The least comes first. Of two with one key, that is the one that arrived first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    key: Box<[u8]>,
    arrival: u64,
    value: Box<[u8]>,
}

impl Candidate {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.value.len()
    }
}

/// How rows are encoded, and how many are kept.
#[derive(Debug)]
pub(super) struct Ranking {
    value_type: DataType,
    values: RowConverter,
    /// The best key has the least bytes.
    keys: RowConverter,
    /// Without it, the result is one value and no list.
    count: Option<usize>,
}

impl Ranking {
    pub fn new(
        value: &DataType,
        key: &DataType,
        is_max: bool,
        count: Option<usize>,
    ) -> Result<Self> {
        // A NULL within a key is above every value.
        let order = SortOptions { descending: is_max, nulls_first: is_max };
        Ok(Self {
            value_type: value.clone(),
            values: RowConverter::new(vec![SortField::new(value.clone())])?,
            keys: RowConverter::new(vec![SortField::new_with_options(key.clone(), order)])?,
            count,
        })
    }

    fn kept(&self) -> usize {
        self.count.unwrap_or(1)
    }

    /// The rows of `(x, key)` that count and are `wanted` by their number and key.
    /// Only their values are encoded.
    fn candidates(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
        wanted: impl Fn(usize, &[u8]) -> bool,
    ) -> Result<Vec<(usize, Candidate)>> {
        let keys = self.keys.convert_columns(&columns[1..2])?;
        let nulls = [0, 1].map(|at| columns[at].logical_nulls());
        let counts = |row| {
            nulls.iter().flatten().all(|nulls| nulls.is_valid(row))
                && filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
        };
        let rows = (0..keys.num_rows()).filter(|&it| counts(it) && wanted(it, keys.row(it).data()));
        let rows = UInt64Array::from_iter_values(rows.map(|row| row as u64));
        let values = self.values.convert_columns(&[take(&columns[0], &rows)?])?;
        let candidates = rows.values().iter().zip(&values).map(|(&row, value)| {
            let key = keys.row(row as usize).data().into();
            (row as usize, Candidate { key, arrival: 0, value: value.data().into() })
        });
        Ok(candidates.collect())
    }

    /// A row for each group, whose candidates are in order.
    fn results(&self, groups: &[Vec<Candidate>]) -> Result<ArrayRef> {
        let parser = self.values.parser();
        let rows = groups.iter().flatten().map(|it| parser.parse(&it.value));
        let values = cast(&self.values.convert_rows(rows)?[0], &self.value_type)?;
        let offsets = OffsetBuffer::from_lengths(groups.iter().map(Vec::len));
        let present: NullBuffer = groups.iter().map(|group| !group.is_empty()).collect();
        if self.count.is_some() {
            let item = Arc::new(Field::new_list_field(self.value_type.clone(), true));
            return Ok(Arc::new(ListArray::try_new(item, offsets, values, Some(present))?));
        }
        let firsts = present.iter().zip(offsets.iter());
        let firsts = firsts.map(|(is_present, &first)| is_present.then_some(first as u64));
        take(&values, &UInt64Array::from_iter(firsts))
    }
}

fn state_of(groups: &[Vec<Candidate>]) -> Vec<ArrayRef> {
    let column = |part: fn(&Candidate) -> &[u8]| -> ArrayRef {
        let mut lists = LargeListBuilder::new(LargeBinaryBuilder::new());
        groups.iter().for_each(|group| lists.append_value(group.iter().map(|it| Some(part(it)))));
        Arc::new(lists.finish())
    };
    vec![column(|it| &it.value), column(|it| &it.key)]
}

impl Summary for Ranking {
    type Total = Vec<Candidate>;

    fn of_rows(&self, columns: &[ArrayRef]) -> Result<Vec<Option<Self::Total>>> {
        let mut totals = vec![None; columns[0].len()];
        for (row, candidate) in self.candidates(columns, None, |_, _| true)? {
            totals[row] = Some(vec![candidate]);
        }
        Ok(totals)
    }

    fn merge(&self, older: &Self::Total, newer: &Self::Total) -> Result<Self::Total> {
        let mut both = Vec::from_iter(older.iter().chain(newer));
        both.sort_by_key(|it| &it.key);
        Ok(both.into_iter().take(self.kept()).cloned().collect())
    }

    fn result(&self, total: Option<Self::Total>) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results(&[total.unwrap_or_default()])?, 0)
    }
}

#[derive(Debug)]
pub(super) struct Leaders {
    ranking: Ranking,
    /// The worst of each group is on top.
    groups: Vec<BinaryHeap<Candidate>>,
    arrivals: u64,
    bytes: usize,
}

impl Leaders {
    pub fn new(ranking: Ranking) -> Self {
        Self { ranking, groups: Vec::new(), arrivals: 0, bytes: 0 }
    }

    fn admits(&self, group: usize, key: &[u8]) -> bool {
        let kept = &self.groups[group];
        kept.len() < self.ranking.kept() || kept.peek().is_some_and(|worst| *key < *worst.key)
    }

    fn offer(&mut self, group: usize, candidate: Candidate) {
        if !self.admits(group, &candidate.key) {
            return;
        }
        let kept = &mut self.groups[group];
        if kept.len() == self.ranking.kept() {
            self.bytes -= kept.pop().map_or(0, |worst| worst.bytes());
        }
        if kept.is_empty() {
            kept.reserve_exact(1);
        }
        (self.arrivals, self.bytes) = (self.arrivals + 1, self.bytes + candidate.bytes());
        kept.push(Candidate { arrival: self.arrivals, ..candidate });
    }

    fn emit(&mut self, emit_to: EmitTo) -> Vec<Vec<Candidate>> {
        let taken = emit_to.take_needed(&mut self.groups);
        self.bytes -= taken.iter().flatten().map(Candidate::bytes).sum::<usize>();
        taken.into_iter().map(BinaryHeap::into_sorted_vec).collect()
    }
}

impl GroupsAccumulator for Leaders {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, BinaryHeap::new);
        let is_admitted = |row: usize, key: &[u8]| self.admits(groups[row], key);
        for (row, candidate) in self.ranking.candidates(columns, filter, is_admitted)? {
            self.offer(groups[row], candidate);
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        state: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, BinaryHeap::new);
        let [values, keys] = [0, 1].map(|at| state[at].as_list::<i64>());
        for (row, &group) in groups.iter().enumerate() {
            let [values, keys] = [values, keys].map(|lists| {
                let items = lists.values().as_binary::<i64>();
                let offsets = lists.value_offsets();
                (offsets[row]..offsets[row + 1]).map(|at| items.value(at as usize).into())
            });
            for (value, key) in values.zip(keys) {
                self.offer(group, Candidate { key, arrival: 0, value });
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let groups = self.emit(emit_to);
        self.ranking.results(&groups)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(state_of(&self.emit(emit_to)))
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut groups = vec![Vec::new(); columns[0].len()];
        for (row, candidate) in self.ranking.candidates(columns, filter, |_, _| true)? {
            groups[row] = vec![candidate];
        }
        Ok(state_of(&groups))
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<BinaryHeap<Candidate>>() + self.bytes
    }
}

/// The best of all rows. A window asks for them again and again, so they stay.
#[derive(Debug)]
pub(super) struct OneGroup(Leaders);

impl OneGroup {
    pub fn new(ranking: Ranking) -> Self {
        Self(Leaders { groups: vec![BinaryHeap::new()], ..Leaders::new(ranking) })
    }

    fn sorted(&self) -> [Vec<Candidate>; 1] {
        [self.0.groups[0].clone().into_sorted_vec()]
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(columns, &vec![0; columns[0].len()], None, 1)
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(state, &vec![0; state[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.ranking.results(&self.sorted())?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        state_of(&self.sorted()).iter().map(|part| ScalarValue::try_from_array(part, 0)).collect()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
