//! The report as an SVG: each case's times side by side, and below them the sweep of kernel duration.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Report, Row, metg, rounded};
use crate::contender::{Contender, Group};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 1200;
const PANEL_HEIGHT: u32 = 380;
const FONT: &str = "sans-serif";
const GRID: RGBColor = RGBColor(228, 228, 228);

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(153, 153, 153), RGBColor(230, 159, 0), RGBColor(213, 94, 0)];

pub(crate) fn plot(report: &Report, path: &Path) -> Result<()> {
    let plotted = |group: &Group| matches!(group, Group::Core | Group::Cpu | Group::Metg);
    let mut panels: Vec<_> = report.groups().filter(|(group, _)| plotted(group)).collect();
    panels.retain(|(_, rows)| figures(rows).next().is_some());
    anyhow::ensure!(!panels.is_empty(), "a plot needs figures from the groups core, metg or cpu");

    let page =
        SVGBackend::new(path, (WIDTH, PANEL_HEIGHT * panels.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, (group, rows)) in page.split_evenly((panels.len(), 1)).iter().zip(panels) {
        let title = format!("{}, {}", group.title(), report.machine.device);
        let area = area.margin(10, 0, 0, 0).titled(&title, (FONT, 20))?;
        let (key, chart) = area.split_vertically(28);
        legend(&key, group)?;
        if group == Group::Metg { efficiency(&chart, rows) } else { times(&chart, rows) }?;
    }
    page.present().with_context(|| format!("writing {}", path.display()))
}

fn figures(rows: &[Row]) -> impl Iterator<Item = f64> {
    rows.iter().flat_map(|row| row.outcomes.keys().filter_map(|&contender| row.figure(contender)))
}

fn coloured(group: Group) -> impl Iterator<Item = (Contender, RGBColor)> {
    group.contenders().iter().copied().zip(COLOURS)
}

/// The powers of ten around some values.
fn decades(values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
    let (low, high) =
        values.fold((1.0, 1.0), |(low, high), value| (value.min(low), value.max(high)));
    10_f64.powf((low * 0.9).log10().floor())..10_f64.powf((high * 1.2).log10().ceil())
}

fn legend(area: &Area, group: Group) -> Result<()> {
    for ((contender, colour), x) in coloured(group).zip((80..).step_by(170)) {
        area.draw(&Rectangle::new([(x, 10), (x + 12, 22)], colour.filled()))?;
        area.draw(&Text::new(contender.title(), (x + 18, 10), (FONT, 16)))?;
    }
    Ok(())
}

fn times(area: &Area, rows: &[Row]) -> Result<()> {
    let range = decades(figures(rows));
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(24)
        .y_label_area_size(60)
        .build_cartesian_2d(-0.5..rows.len() as f64 - 0.5, range.clone().log_scale())?;
    let case_at = |x: &f64| match rows.get(*x as usize).filter(|_| x.fract() == 0.0) {
        Some(row) => row.case.clone() + if row.tasks.is_some() { "" } else { " (ms)" },
        None => String::new(),
    };
    chart
        .configure_mesh()
        .disable_x_mesh()
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .label_style((FONT, 14))
        .x_labels(rows.len() + 1)
        .x_label_formatter(&case_at)
        .y_label_formatter(&|time| time.to_string())
        .y_desc("µs a task (lower is better)")
        .draw()?;

    let group = rows[0].group;
    let width = 0.88 / group.contenders().len() as f64;
    let above = TextStyle::from((FONT, 10)).pos(Pos::new(HPos::Center, VPos::Bottom));
    for (slot, (contender, colour)) in coloured(group).enumerate() {
        for (index, row) in rows.iter().enumerate() {
            let Some(time) = row.figure(contender) else { continue };
            let left = index as f64 - 0.44 + slot as f64 * width;
            let bar = Rectangle::new([(left, range.start), (left + width, time)], colour.filled());
            let label = if time < 1.0 { format!("{time:.2}") } else { rounded(time) };
            chart.plotting_area().draw(&bar)?;
            chart.plotting_area().draw(&Text::new(
                label,
                (left + width / 2.0, time * 1.04),
                &above,
            ))?;
        }
    }
    Ok(())
}

fn efficiency(area: &Area, rows: &[Row]) -> Result<()> {
    let range = decades(rows.iter().filter_map(|row| metg::kernel_duration(rows, row)));
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .margin_right(24)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(range.clone().log_scale(), 0.0..100.0)?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .label_style((FONT, 14))
        .x_label_formatter(&|duration| duration.to_string())
        .y_label_formatter(&|percent| format!("{percent}%"))
        .x_desc("kernel duration, µs")
        .y_desc("efficiency (higher is better)")
        .draw()?;
    chart.draw_series(LineSeries::new([(range.start, 50.0), (range.end, 50.0)], BLACK))?;
    for (contender, colour) in coloured(Group::Metg) {
        let curve = metg::curve(rows, contender);
        let points = curve.iter().map(|point| (point.kernel, point.percent_efficiency()));
        chart
            .draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}
