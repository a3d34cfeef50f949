//! DataFusion looks a window's name up only in the select list, and only when it stands alone.
//! `OVER (w ORDER BY x)` loses all of w, and `OVER w` in ORDER BY or QUALIFY becomes an aggregate.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/sql/src/select.rs>, `match_window_definitions`

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, Ident, NamedWindowDefinition, NamedWindowExpr, Select, WindowSpec, WindowType,
    visit_expressions,
};

use crate::exprs::syntax::normalized;

type Windows = HashMap<String, WindowSpec>;

/// The windows of each SELECT that encloses a walk of the syntax tree, outermost first.
#[derive(Default)]
pub(crate) struct NamedWindows(Vec<Windows>);

impl NamedWindows {
    pub fn enter(&mut self, select: Option<&Select>) -> Result<()> {
        let mut windows = Windows::new();
        for NamedWindowDefinition(name, definition) in select.iter().flat_map(|it| &it.named_window)
        {
            let window = match definition {
                NamedWindowExpr::NamedWindow(other) => find(&windows, other)?.clone(),
                NamedWindowExpr::WindowSpec(window) => with_inherited(window.clone(), &windows)?,
            };
            let holds_window = visit_expressions(&window, |expr| match expr {
                Expr::Function(Function { over: Some(_), .. }) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            });
            if holds_window.is_break() {
                return plan_err!("the window {name} cannot hold a window function");
            }
            if windows.insert(normalized(name), window).is_some() {
                return plan_err!("the window {name} is defined twice");
            }
        }
        self.0.push(windows);
        Ok(())
    }

    pub fn leave(&mut self) {
        self.0.pop();
    }

    pub fn spell_out(&self, call: &mut Function) -> Result<()> {
        let none = Windows::new();
        let windows = self.0.last().unwrap_or(&none);
        let window = match call.over.take() {
            Some(WindowType::NamedWindow(name)) => find(windows, &name)?.clone(),
            Some(WindowType::WindowSpec(window)) => with_inherited(window, windows)?,
            None => return Ok(()),
        };
        call.over = Some(WindowType::WindowSpec(window));
        Ok(())
    }
}

fn find<'a>(windows: &'a Windows, name: &Ident) -> Result<&'a WindowSpec> {
    let window = windows.get(&normalized(name));
    window.ok_or_else(|| plan_datafusion_err!("the window {name} is not defined"))
}

fn with_inherited(window: WindowSpec, windows: &Windows) -> Result<WindowSpec> {
    let WindowSpec { window_name: Some(name), partition_by, order_by, window_frame } = window
    else {
        return Ok(window);
    };
    let mut base = find(windows, &name)?.clone();
    let adds = |own: usize, inherited: usize| own == 0 || inherited == 0;
    if !(partition_by.is_empty()
        && adds(order_by.len(), base.order_by.len())
        && adds(window_frame.iter().len(), base.window_frame.iter().len()))
    {
        return plan_err!("a window can add only the ORDER BY or the frame that {name} lacks");
    }
    base.order_by.extend(order_by);
    Ok(WindowSpec { window_frame: base.window_frame.or(window_frame), ..base })
}
