//! Programs that have a matrix in each row, against the interpreter.

use compute_bridge::{
    Bridge, Csr, Data, Decision, Device, Element, Function, Matrix, Node, Placement, Program,
    RowIndex, Segment, interpret,
};

use crate::program_cases::run_all;
use crate::support::Random;

/// `rows` are dealt to five matrices of `side`. Gives the decisions of the stages that ran on `device`.
pub fn check_matrix_programs<T: Element>(
    bridge: &Bridge,
    device: Device,
    [rows, side]: [usize; 2],
) -> Vec<Decision> {
    const COUNT: usize = 5;
    let mut random = Random(11 + side as u64);
    let (x, y) = (random.values::<T>(rows * side), random.values::<T>(rows * 3));
    let (mut squares, oblongs) =
        (random.values::<T>(COUNT * side * side), random.values::<T>(COUNT * side * 3));
    // Their rows must change places, and the fourth is singular.
    for (at, row) in squares.chunks_mut(side).enumerate() {
        row[(at + 1) % side] = T::rounded(2.0 * side as f64);
    }
    squares[3 * side * side..][..side].fill(T::zero());
    // The runs grow, the second matrix has none, and the first has two.
    let owners = Vec::from_iter((0..rows).map(|it| [2, 0, 3, 4, 0][(25 * it / rows).isqrt()]));
    let numbers = Vec::from_iter(0..rows as u32);
    let groups = Csr::<T>::sorted((COUNT, rows), &owners, &numbers, Some(&y[..rows])).unwrap();
    let index = RowIndex::new(owners, COUNT).unwrap();
    let segments = [(0, &x[..7 * side]), (7, &x[7 * side..])].map(|(first_row, values)| Segment {
        first_row,
        values,
        owner: None,
    });
    let dense =
        |values, rows, columns| Data::from(Matrix::<T>::new(values, rows, columns).unwrap());
    let data = [
        Matrix::stacked(&segments, side).unwrap().into(),
        dense(&y, rows, 3),
        dense(&oblongs, COUNT * side, 3),
        dense(&oblongs, COUNT, side * 3),
        dense(&squares, COUNT, side * side),
        Data::Index(&index),
        Data::from(&groups),
    ];

    let mut program = Program::default();
    let [x, y, stack, oblongs, squares] = [0, 1, 2, 3, 4].map(|it| program.push(Node::Vectors(it)));
    let [own_oblong, own_square] = [oblongs, squares].map(|it| program.push(Node::Gather(it, 5)));
    let (turned, doubled) = (
        program.push(Node::Transpose(own_oblong, side)),
        program.push(Node::Apply(Function::Add, [x; 2])),
    );
    let outputs = [
        Node::GroupedProduct([doubled, stack], false, 5),
        Node::GroupedProduct([y, stack], true, 5),
        Node::Matmul([turned, x], [3, side, 1]),
        Node::Matmul([turned, own_square], [3, side, side]),
        Node::Solve([own_square, doubled]),
        Node::Solve([own_square, own_oblong]),
        Node::GroupCross([doubled, own_oblong], true, 6),
    ];
    let placement = if device == Device::Gpu { Placement::Gpu } else { Placement::Cpu };
    let mut all = Vec::new();
    for node in outputs {
        let mut program = program.clone();
        let output = program.push(node.clone());
        let (found, decisions) = run_all(bridge, (&program, &[output]), &data, placement);
        let expected = interpret(&program, &data, output).unwrap().concat();
        assert_eq!(found[0].len(), expected.len());
        for (at, (a, b)) in found[0].iter().zip(&expected).enumerate() {
            let tolerance = 8.0 * side as f64 * T::epsilon().widened() * (1.0 + b.abs());
            let agrees = (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan());
            assert!(agrees, "{node:?} in {}: value {at} is {a}, not {b}", T::DTYPE);
        }
        all.extend(decisions.into_iter().filter(|it| it.device == device));
    }
    all
}
