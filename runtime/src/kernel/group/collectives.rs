//! Reductions, scans and broadcasts within a group or its sub-groups.
//!
//! Values are combined in the order of `collectives.cu`, so that floats get the same bits on every
//! back end.

use super::{Members, PerItem, SUB_GROUP_ITEMS, Values};
use crate::kernel::abi::Fault;
use crate::kernel::builder::constant;
use crate::kernel::index::Indexable;
use crate::kernel::ir::Statement;
use crate::kernel::operator::Operator;
use crate::kernel::tracer::{Traced, Tracer};
use crate::kernel::types::DeviceType;

/// Scans each sub-group inclusively, by doubling distances.
fn scan_sub_groups<T: Copy, O: Operator<T>>(values: &[T]) -> Result<Vec<T>, Fault> {
    let mut scanned = values.to_vec();
    for lanes in scanned.chunks_mut(SUB_GROUP_ITEMS) {
        for distance in (0..SUB_GROUP_ITEMS.ilog2()).map(|step| 1 << step) {
            for lane in (distance..lanes.len()).rev() {
                lanes[lane] = O::native(lanes[lane - distance], lanes[lane])?;
            }
        }
    }
    Ok(scanned)
}

/// Turns the inclusive scan of one sub-group into the exclusive one.
fn shift<T: Copy, O: Operator<T>>(lanes: &mut [T]) {
    lanes.rotate_right(1);
    lanes[0] = O::identity();
}

/// Scans the whole group: each sub-group starts from the totals of those before it.
fn scan_group<T: Copy, O: Operator<T>>(values: &[T], exclusive: bool) -> Result<Vec<T>, Fault> {
    let (mut scanned, mut before) = (scan_sub_groups::<T, O>(values)?, None);
    let mut sub_groups = scanned.chunks_mut(SUB_GROUP_ITEMS).peekable();
    while let Some(lanes) = sub_groups.next() {
        let total = lanes[lanes.len() - 1];
        if exclusive {
            shift::<T, O>(lanes);
        }
        if let Some(before) = before {
            for value in lanes {
                *value = O::native(before, *value)?;
            }
        }
        if sub_groups.peek().is_some() {
            before = Some(before.map_or(Ok(total), |before| O::native(before, total))?);
        }
    }
    Ok(scanned)
}

impl Tracer {
    /// `kind` holds the arguments of `ab_collect` that say what to do.
    fn collect<V: Values, O: Operator<V::Value>>(
        &self,
        kind: &str,
        values: Traced<&V>,
    ) -> Traced<V::Value> {
        let operands = vec![self.operand(self.own_value(values).id()), constant(O::identity())];
        let (operator, can_fault) = self.operator::<V::Value, O>();
        let call = format!("ab_collect<AbOperator{operator}, {kind}>(task, $0, $1, $R)");
        if !can_fault {
            return self.verbatim(format!("{call};"), operands);
        }
        let result = self.unassigned("");
        let body = self
            .block(|| self.assign(self.verbatim(format!("if (!{call}) $FAIL"), operands), result));
        self.push(Statement::Guarded(body));
        self.freeze(result)
    }

    /// `text` picks the value `$0` of the item `$1`, which must be below `len`.
    fn broadcast<V: Values>(
        &self,
        text: &str,
        values: Traced<&V>,
        index: Traced<usize>,
        len: impl FnOnce(usize) -> usize,
    ) -> Traced<V::Value> {
        let operands = self.operands(&[self.own_value(values).id(), index.id()]);
        let mut builder = self.builder.borrow_mut();
        let items = builder.team.group.as_ref().map_or(0, |(size, _)| size.iter().product());
        builder.check_bounds(operands[1].clone(), constant(len(items)));
        drop(builder);
        self.verbatim(text, operands)
    }
}

/// The items of the last sub-group, which is the shortest.
fn shortest_sub_group(items: usize) -> usize {
    (items - 1) % SUB_GROUP_ITEMS + 1
}

pub(super) mod methods {
    use super::*;
    use crate::kernel::method::methods;
    use crate::kernel::view::check_bounds;

    macro_rules! per_item {
        ($($name:ident, $kind:literal, |$values:ident| $native:expr;)*) => {
            methods! {$(
                /// A collective with a result for each item.
                $name[O: Operator<V::Value>, V: Values](_members: Members, values: &V) -> PerItem<V::Value> {
                    let $values = values.all();
                    PerItem($native)
                } |tracer| {
                    tracer.per_item(tracer.collect::<V, O>($kind, values))
                }
            )*}
        };
    }

    fn in_sub_groups<T: DeviceType>(mut values: Vec<T>, change: impl Fn(&mut [T])) -> Vec<T> {
        values.chunks_mut(SUB_GROUP_ITEMS).for_each(change);
        values
    }

    per_item! {
        inclusive_scan, "AB_INCLUSIVE, true", |all| scan_group::<_, O>(all, false)?;
        exclusive_scan, "AB_EXCLUSIVE, true", |all| scan_group::<_, O>(all, true)?;
        sub_group_inclusive_scan, "AB_INCLUSIVE, false", |all| scan_sub_groups::<_, O>(all)?;
        sub_group_exclusive_scan, "AB_EXCLUSIVE, false",
            |all| in_sub_groups(scan_sub_groups::<_, O>(all)?, shift::<_, O>);
        sub_group_reduce, "AB_TOTAL, false",
            |all| in_sub_groups(scan_sub_groups::<_, O>(all)?, |lanes| lanes.fill(lanes[lanes.len() - 1]));
    }

    methods! {
        /// `group.reduce::<O>(values)`.
        reduce[O: Operator<V::Value>, V: Values](_members: Members, values: &V) -> V::Value {
            let scanned = scan_sub_groups::<_, O>(values.all())?;
            let mut totals = scanned.chunks(SUB_GROUP_ITEMS).map(|lanes| lanes[lanes.len() - 1]);
            let first = totals.next().expect("a group has an item");
            totals.try_fold(first, O::native)?
        } |tracer| {
            tracer.collect::<V, O>("AB_TOTAL, true", values)
        }

        /// `group.broadcast(values, index)`.
        broadcast[V: Values](_members: Members, values: &V, index: usize) -> V::Value {
            *values.all().checked_element(index)?
        } |tracer| {
            tracer.broadcast("$R = ab_broadcast($0, $1);", values, index, |items| items)
        }

        /// `group.sub_group_broadcast(values, lane)`.
        sub_group_broadcast[V: Values](_members: Members, values: &V, lane: usize) -> PerItem<V::Value> {
            check_bounds(lane, shortest_sub_group(values.all().len()))?;
            PerItem(in_sub_groups(values.all().to_vec(), |lanes| lanes.fill(lanes[lane])))
        } |tracer| {
            tracer.per_item(tracer.broadcast("$R = ab_shuffle($0, $1);", values, lane, shortest_sub_group))
        }
    }
}
