//! Random programs, checked against the interpreter.

use compute_bridge::{
    Bridge, Cancel, Csr, Data, Decision, Device, Dtype, Element, FloatType, Function, Matrix,
    Metric, Node, Placement, Program, Reduce, RowFunction, RowIndex, Segment, Value, interpret,
};

use crate::support::Random;

/// The values of `output`, widened to f64.
pub fn run(
    bridge: &Bridge,
    (program, output): (&Program, Value),
    data: &[Data<'_>],
    placement: Placement,
) -> (Vec<f64>, Vec<Decision>) {
    let (mut values, decisions) = run_all(bridge, (program, &[output]), data, placement);
    (values.remove(0), decisions)
}

pub fn run_all(
    bridge: &Bridge,
    program: (&Program, &[Value]),
    data: &[Data<'_>],
    placement: Placement,
) -> (Vec<Vec<f64>>, Vec<Decision>) {
    let (outputs, decisions) =
        bridge.run_program(program, data, placement, &Cancel::default()).unwrap();
    let widened = outputs.values.iter().map(|(shape, span)| {
        let bytes = &bytemuck::cast_slice::<_, u8>(&outputs.memory)[span.clone()];
        match shape.dtype {
            Dtype::F32 => {
                bytemuck::cast_slice::<_, f32>(bytes).iter().map(|&it| f64::from(it)).collect()
            }
            Dtype::U32 => {
                bytemuck::cast_slice::<_, u32>(bytes).iter().map(|&it| f64::from(it)).collect()
            }
            _ => bytemuck::cast_slice(bytes).to_vec(),
        }
    });
    (widened.collect(), decisions)
}

pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    assert_eq!(found.len(), expected.len(), "{case:?}");
    let is_close = |a: f64, b: f64| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * b.abs()
    };
    let wrong = found.iter().zip(expected).enumerate().filter(|(_, (a, b))| !is_close(**a, **b));
    let wrong =
        Vec::from_iter(wrong.take(12).map(|(at, (a, b))| format!("{at} is {a:e}, not {b:e}")));
    assert!(wrong.is_empty(), "{wrong:#?} in {case:?}");
}

/// Gives the decisions of the stages that ran on `device`.
pub fn check_random_program(bridge: &Bridge, device: Device, seed: u64) -> Vec<Decision> {
    let check = if seed.is_multiple_of(2) { check_as::<f32> } else { check_as::<f64> };
    let placement = if device == Device::Gpu { Placement::Gpu } else { Placement::Cpu };
    let mut decisions = check(bridge, placement, Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    decisions.retain(|decision| decision.device == device);
    decisions
}

/// The inputs are small whole numbers, and only the last steps round, so any order of sums gives the same.
fn check_as<T: Element>(
    bridge: &Bridge,
    placement: Placement,
    mut random: Random,
) -> Vec<Decision> {
    let random = &mut random;
    let (nodes, width) = ([2, 37, 1100][random.below(3)], [1, 3, 8, 19][random.below(4)]);
    let edges = [1, nodes / 2, 3 * nodes][random.below(3)];
    let mut whole =
        |len| Vec::from_iter((0..len).map(|_| T::rounded(random.below(5) as f64 - 2.0)));
    let [x, scalars, weights, bias] = [nodes * width, edges, width * width, width].map(&mut whole);
    let mut rows = |len| Vec::from_iter((0..len).map(|_| random.below(nodes) as u32));
    let ends = [(); 2].map(|()| RowIndex::new(rows(edges), nodes).unwrap());
    let (offsets, columns) =
        (Vec::from_iter((0..=nodes as u32).map(|row| row / 2 * 3)), rows(nodes / 2 * 3));
    let graphs = (
        Csr::new(&*offsets, &*columns, None, nodes).unwrap(),
        Csr::new(offsets, columns, None, nodes).unwrap(),
    );
    let seam = random.below(nodes);
    let segments = [(0, &x[..seam * width]), (seam, &x[seam * width..])]
        .map(|(first_row, values)| Segment { first_row, values, owner: None });
    let dense = |values, rows, columns| {
        Data::Dense(Matrix::<T>::new(values, rows, columns).unwrap().into())
    };
    let data = [
        Data::Dense(Matrix::stacked(&segments, width).unwrap().into()),
        dense(&scalars, edges, 1),
        dense(&weights, width, width),
        dense(&bias, 1, width),
        Data::Index(&ends[0]),
        Data::Index(&ends[1]),
        if T::DTYPE == Dtype::F32 {
            Data::SparseF32(&graphs.0)
        } else {
            Data::SparseF64(&graphs.1)
        },
    ];

    let mut program = Program::default();
    let [x, weights, bias] = [0, 2, 3].map(|number| program.push(Node::Vectors(number)));
    let grow = |program: &mut Program, values: &mut Vec<Value>, random: &mut Random| {
        use Function::{Abs, Add, Maximum, Minimum, Negate, Relu, Subtract};
        let (a, b) = (values[values.len() - 1], values[random.below(values.len())]);
        let node = match random.below(7) {
            0 => Node::Product([a, weights], random.below(2) == 0),
            1 => Node::Apply(Add, [a, bias]),
            2 => Node::Apply([Abs, Negate, Relu][random.below(3)], [a, a]),
            3 => Node::Apply(Subtract, [a, program.push(Node::Row(RowFunction::Max, b))]),
            4 => {
                let start = random.below(width + 1);
                Node::Slice(program.push(Node::Concat([a, b])), start..start + width)
            }
            _ => Node::Apply([Add, Subtract, Maximum, Minimum][random.below(4)], [a, b]),
        };
        values.push(program.push(node));
    };
    let mut of_nodes = vec![x];
    (0..random.below(3)).for_each(|_| grow(&mut program, &mut of_nodes, random));
    let reduce = [Reduce::Sum, Reduce::Min, Reduce::Max][random.below(3)];
    of_nodes.push(program.push(Node::Reduce(reduce, of_nodes[of_nodes.len() - 1], 6)));
    let mut of_edges = Vec::from_iter(
        [4, 5].map(|end| program.push(Node::Gather(of_nodes[random.below(of_nodes.len())], end))),
    );
    (0..random.below(3)).for_each(|_| grow(&mut program, &mut of_edges, random));

    let (first, last, scalars) =
        (of_edges[0], of_edges[of_edges.len() - 1], program.push(Node::Scalars(1)));
    let metric = [Metric::L1, Metric::L2, Metric::Cosine, Metric::InnerProduct][random.below(4)];
    let other = program.push(Node::Cast(first, [FloatType::F32, FloatType::F64][random.below(2)]));
    let mut outputs = vec![
        program.push(Node::Distance(metric, [last, other])),
        program.along_rows(RowFunction::ALL[random.below(RowFunction::ALL.len())], last),
        program.push(Node::Apply(Function::Divide, [last, scalars])),
        of_nodes[random.below(of_nodes.len())],
        program.push(Node::Scatter([Reduce::Sum, reduce][random.below(2)], last, 5)),
        {
            let cross = program.push(Node::Cross([x, of_nodes[random.below(2)]]));
            let cells = program.push(Node::Reshape(cross, None));
            program.push(Node::Apply(Function::Abs, [cells; 2]))
        },
    ];
    outputs.rotate_left(random.below(6));
    outputs.truncate(1 + random.below(3));

    let (found, decisions) = run_all(bridge, (&program, &outputs), &data, placement);
    for (found, &output) in found.iter().zip(&outputs) {
        // A GPU flushes subnormal f32 values to zero.
        let flushed = |values: &[f64]| {
            Vec::from_iter(values.iter().map(|&it| if it.abs() < 1e-37 { 0.0 } else { it }))
        };
        let expected = interpret(&program, &data, output).unwrap().concat();
        assert_close(&flushed(found), &flushed(&expected), 1e-14, (output, &program));
    }
    decisions
}
