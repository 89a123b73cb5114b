//! Whether there is enough work to pay for waking threads.

use super::Scheduler;
use offlow_loops::analysis::{Cost, Effects, Memory, Scope, any};
use offlow_loops::ir::{Axis, Expr, Map, Stmt};

/// About five microseconds on one core, in the unit of [`Cost`].
const WORTH_THREADS: i64 = 400_000;
const FEW_ITERATIONS: f64 = 32.0;

impl Scheduler<'_> {
    /// A condition that can be evaluated before the map. It is a constant where the sizes are.
    pub(super) fn worth_threads(&self, axes: &[Axis], body: &[Stmt], scope: &Scope) -> Expr {
        if self.options.always_threads {
            return Expr::bool(true);
        }
        let mut effects = Effects::of(self.program, body);
        effects.writes.extend(axes.iter().map(|axis| Memory::Var(axis.var)));
        let work = self.work(axes, body, scope, &effects).simplified();
        let is_never = scope.proves_at_most(&work, &WORTH_THREADS.into());
        if is_never { Expr::bool(false) } else { Expr::index(WORTH_THREADS).less(work).simplified() }
    }

    fn work(&self, axes: &[Axis], body: &[Stmt], scope: &Scope, effects: &Effects) -> Expr {
        let trips = |axis: &Axis| {
            let extent = axis.extent();
            let is_at_hand = effects.keeps(self.program, &extent) && !extent.any(&|part| matches!(part, Expr::Load(_)));
            if is_at_hand { extent } else { Expr::index(scope.trips(axis) as i64) }
        };
        let inner = scope.about(axes);
        let each = body.iter().fold(Expr::index(0), |sum, stmt| {
            sum + match stmt {
                Stmt::For(_) | Stmt::Map(_) | Stmt::If(..) => {
                    let bodies = stmt.bodies().into_iter().map(|body| self.work(stmt.axes(), body, &inner, effects));
                    bodies.fold(Expr::index(1), |sum, work| sum + work)
                }
                _ => Expr::index(Cost::of(self.program, &inner, std::slice::from_ref(stmt)).total().ceil() as i64),
            }
        });
        Expr::product(axes.iter().map(trips).chain([each]))
    }

    /// Whether the map has too few iterations to keep a team busy, and the maps inside it will do better.
    pub(super) fn is_better_divided_inside(&self, map: &Map, scope: &Scope) -> bool {
        let (count, inner) = (scope.count(&map.axes), scope.about(&map.axes));
        let is_worth = |stmt: &Stmt| matches!(stmt, Stmt::Map(map) if self.worth_threads(&map.axes, &map.body, &inner) == Expr::bool(true));
        !self.options.always_threads && (count < 2.0 || (count < FEW_ITERATIONS && any(&map.body, is_worth)))
    }

    /// Whether some iterations may take much longer than others.
    pub(super) fn is_uneven(axes: &[Axis], body: &[Stmt]) -> bool {
        let varies = |axis: &Axis| axes.iter().any(|outer| axis.extent().uses(outer.var));
        any(body, |stmt| matches!(stmt, Stmt::While(..)) || stmt.axes().iter().any(varies))
    }
}
