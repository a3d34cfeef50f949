//! Where a gather repeats or reorders rows, a product or a reduction of them is computed before it, once for each row.

use super::node::{Node, Program, Value};
use super::shapes::Shape;

/// A value as it would be before the gather that it depends on, and the index of that gather.
type Ungathered = (Value, Option<usize>);

/// An equivalent program, and its values for `outputs`.
pub(super) fn hoist(
    program: &Program,
    shapes: &[Shape],
    outputs: &[Value],
) -> (Program, Vec<Value>) {
    let mut hoisted = Program::default();
    let (mut values, mut ungathered) = (Vec::<Value>::new(), Vec::<Option<Ungathered>>::new());
    for (node, shape) in program.nodes.iter().zip(shapes) {
        let mut value = hoisted.push(node.on(|operand| values[operand.0]));
        // The matrix of a product is no row of the same space.
        let before = |operand: Value| match node {
            Node::Product([_, matrix], _) if *matrix == operand => Some((values[operand.0], None)),
            _ => ungathered[operand.0],
        };
        let own = match node {
            _ if shape.rows == 1 => Some((value, None)),
            Node::Gather(source, index) => {
                (shapes[source.0].rows <= shape.rows).then_some((values[source.0], Some(*index)))
            }
            Node::Vectors(_)
            | Node::Scalars(_)
            | Node::Reduce(..)
            | Node::Scatter(..)
            | Node::Cross(_)
            | Node::GroupCross(..)
            | Node::GroupedProduct(..)
            | Node::Reshape(..) => None,
            // No node may gather a position.
            Node::Row(function, _) if function.is_position() => None,
            _ => {
                common_index(node.operands().iter().map(|&operand| before(operand))).map(|index| {
                    let early =
                        hoisted.push(node.on(|operand| before(operand).map_or(operand, |it| it.0)));
                    if let Node::Product(..)
                    | Node::Row(..)
                    | Node::Distance(..)
                    | Node::Matmul(..)
                    | Node::Solve(_) = node
                    {
                        value = hoisted.push(Node::Gather(early, index));
                    }
                    (early, Some(index))
                })
            }
        };
        values.push(value);
        ungathered.push(own);
    }
    (hoisted, outputs.iter().map(|output| values[output.0]).collect())
}

/// The one index that all of `operands` but the constants were gathered by.
fn common_index(operands: impl Iterator<Item = Option<Ungathered>>) -> Option<usize> {
    let operands: Vec<Ungathered> = operands.collect::<Option<_>>()?;
    let mut indexes = operands.into_iter().filter_map(|(_, index)| index);
    indexes.next().filter(|&first| indexes.all(|index| index == first))
}
