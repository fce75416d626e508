//! The report as Markdown, a table for each group.

use super::{Outcome, Report, Row, Verdict, metg, rounded};
use crate::contender::{Baseline, Contender, Group, Target};

/// Stands where nothing was measured.
const BLANK: &str = "–";

pub(crate) fn markdown(report: &Report) -> String {
    let machine = &report.machine;
    let mut blocks = vec![format!(
        "{}, {} host cores. Times are µs a task unless marked, the median of five runs after a warm-up. \
         A ratio is the peer's time over anabranch's.",
        machine.device, machine.host_cores
    )];
    for (group, rows) in report.groups() {
        blocks.push(format!("## {}", group.title()));
        blocks.push(match group {
            Group::Interfaces | Group::Overheads => readings(rows),
            Group::Metg => sweep(rows),
            _ => comparison(group, rows),
        });
        if group == Group::Cpu {
            blocks.extend(geometric_mean(
                rows,
                Target::Speed(2.0, Baseline::Only(Contender::Openmp)),
            ));
        }
        blocks.extend(problems(rows));
    }
    blocks.join("\n\n") + "\n"
}

/// The first line is the heading.
fn table(mut lines: Vec<Vec<String>>) -> String {
    lines.insert(1, vec!["---".to_owned(); lines[0].len()]);
    let lines: Vec<_> = lines.iter().map(|cells| format!("| {} |", cells.join(" | "))).collect();
    lines.join("\n")
}

fn met(is_met: Option<bool>) -> &'static str {
    is_met.map_or("not judged", |is_met| if is_met { "met" } else { "**missed**" })
}

fn judged(target: Target, speedup: Option<f64>) -> String {
    format!("{target}: {}", met(speedup.map(|speedup| target.is_met_by(speedup))))
}

fn time(row: &Row, contender: Contender) -> String {
    match (row.outcomes.get(&contender), row.figure(contender)) {
        (None, _) => BLANK.to_owned(),
        (Some(Outcome::Missing(_)), _) => "missing".to_owned(),
        (Some(Outcome::Failed(_)), _) => "failed".to_owned(),
        (_, None) => "**wrong checksum**".to_owned(),
        (_, Some(time)) if row.verdict(contender) == Verdict::Verified => rounded(time),
        (_, Some(time)) => format!("{} (unverified)", rounded(time)),
    }
}

fn counters(row: &Row) -> String {
    row.sample(Contender::Anabranch).map(|sample| sample.note.clone()).unwrap_or_default()
}

fn comparison(group: Group, rows: &[Row]) -> String {
    let (contenders, baselines) = (group.contenders(), group.baselines());
    let mut heading = vec!["Case".to_owned()];
    heading.extend(contenders.iter().map(|contender| contender.title().to_owned()));
    heading.extend(baselines.iter().map(|baseline| format!("vs {}", baseline.short_title())));
    heading.extend(["Targets", "anabranch's counters"].map(str::to_owned));
    let mut lines = vec![heading];
    for row in rows {
        let mut cells = vec![row.case.clone() + if row.tasks.is_some() { "" } else { ", ms" }];
        cells.extend(contenders.iter().map(|&contender| time(row, contender)));
        let ratios = baselines.iter().map(|&baseline| row.speedup(baseline));
        cells.extend(ratios.map(|ratio| ratio.map_or(BLANK.to_owned(), |it| format!("{it:.2}×"))));
        let targets =
            row.targets.iter().map(|&target| judged(target, row.speedup(target.baseline())));
        cells.extend([targets.collect::<Vec<_>>().join("; "), counters(row)]);
        lines.push(cells);
    }
    table(lines)
}

fn geometric_mean(rows: &[Row], target: Target) -> Option<String> {
    let logarithms = rows.iter().map(|row| row.speedup(target.baseline()).map(f64::ln));
    let mean = (logarithms.sum::<Option<f64>>()? / rows.len() as f64).exp();
    Some(format!("Geometric mean {mean:.2}×; {}.", judged(target, Some(mean))))
}

fn sweep(rows: &[Row]) -> String {
    let contenders = Group::Metg.contenders();
    let mut heading = ["Case", "Kernel, µs"].map(str::to_owned).to_vec();
    heading
        .extend(contenders.iter().map(|contender| format!("{} (efficiency)", contender.title())));
    heading.push("anabranch's counters".to_owned());
    let mut lines = vec![heading];
    for row in rows {
        let duration = metg::kernel_duration(rows, row).map_or(BLANK.to_owned(), rounded);
        let mut cells = vec![row.case.clone(), duration];
        cells.extend(contenders.iter().map(|&contender| match metg::point(rows, row, contender) {
            Some(point) => format!("{} ({:.0}%)", time(row, contender), point.percent_efficiency()),
            None => time(row, contender),
        }));
        cells.push(counters(row));
        lines.push(cells);
    }
    let mut summary = vec!["**METG(50%), µs**".to_owned(), String::new()];
    let shortest =
        contenders.iter().map(|&contender| metg::describe(&metg::curve(rows, contender)));
    summary.extend(shortest.map(|duration| duration.unwrap_or(BLANK.to_owned())));
    summary.push(String::new());
    lines.push(summary);
    table(lines)
}

fn readings(rows: &[Row]) -> String {
    let mut lines = vec![["Case", "Quantity", "Value", "Target"].map(str::to_owned).to_vec()];
    for row in rows {
        let Some(sample) = row.sample(Contender::Anabranch) else {
            let outcome = time(row, Contender::Anabranch);
            lines.push(vec![row.case.clone(), String::new(), outcome, met(None).to_owned()]);
            continue;
        };
        for reading in &sample.readings {
            let judged = |limit| format!("≤ {limit}: {}", met(Some(reading.value <= limit)));
            let target = reading.at_most.map_or(BLANK.to_owned(), judged);
            lines.push(vec![
                row.case.clone(),
                reading.what.clone(),
                rounded(reading.value),
                target,
            ]);
        }
    }
    table(lines)
}

/// Why figures are absent, with cases that share a reason on one line.
fn problems(rows: &[Row]) -> Option<String> {
    let mut lines = Vec::new();
    for &contender in rows[0].group.contenders() {
        let each = rows.iter().filter_map(|row| Some((row.case.as_str(), row.problem(contender)?)));
        for alike in each.collect::<Vec<_>>().chunk_by(|a, b| a.1 == b.1) {
            let cases: Vec<_> = alike.iter().map(|(case, _)| *case).collect();
            lines.push(format!("- {} on {}: {}", contender.title(), cases.join(", "), alike[0].1));
        }
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
