//! Diagrams of a recording: boxes and arrows, reduced and folded, for Graphviz or as a picture.

pub(super) mod dot;
mod fold;
mod instructions;
mod layout;
mod reduce;
pub(super) mod svg;
mod tasks;

use std::collections::BTreeMap;

use fold::Folded;

use super::words::{count, first_few};
use super::{Dependency, TaskGraph};
use crate::hazard::Hazard;

/// With more boxes than this, a diagram folds items that are only alike if that saves most of them.
const FEW_BOXES: usize = 48;
/// With more than this, it does so in any case.
const READABLE_BOXES: usize = 300;
/// With more boxes and arrows than this, a page shows only the boxes' titles.
const MOST_WITH_DETAILS: usize = 32;
const MOST_CHARACTERS: usize = 60;
const MOST_LINES: usize = 8;

/// What a `.dot` or `.svg` file shows. The default is the tasks, reduced and folded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Drawing {
    shows_instructions: bool,
    has_all_edges: bool,
    is_unfolded: bool,
}

impl Drawing {
    /// The executed instructions with their streams and waits, in place of the tasks.
    pub fn instructions(self) -> Self {
        Self { shows_instructions: true, ..self }
    }

    /// Also the edges that others imply.
    pub fn all_edges(self) -> Self {
        Self { has_all_edges: true, ..self }
    }

    /// Every round of every loop.
    pub fn unfolded(self) -> Self {
        Self { is_unfolded: true, ..self }
    }
}

/// Why an arrow is there. Of several reasons, the first one shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    /// One stream waits for another. It is never reduced away.
    Wait,
    Stream,
    /// Data flows.
    Flow,
    /// A range is reused.
    Reuse,
    Order,
    /// The host saw one end before it issued the other.
    Host,
}

impl Reason {
    const ALL: [Self; 6] =
        [Self::Wait, Self::Stream, Self::Flow, Self::Reuse, Self::Order, Self::Host];

    fn of(dependency: &Dependency) -> Self {
        match dependency {
            Dependency::Hazard { hazard: Hazard::ReadAfterWrite, .. } | Dependency::Data => {
                Self::Flow
            }
            Dependency::Hazard { .. } => Self::Reuse,
            Dependency::Order => Self::Order,
        }
    }

    /// A name that Graphviz and browsers both know.
    fn colour(self) -> &'static str {
        match self {
            Self::Flow | Self::Stream => "darkslategray",
            Self::Reuse => "chocolate",
            Self::Order => "steelblue",
            Self::Wait => "darkviolet",
            Self::Host => "darkgray",
        }
    }
}

/// An edge into an item.
struct Tie<'a> {
    from: usize,
    reason: Reason,
    dependency: Option<&'a Dependency>,
}

/// The items that a diagram is made of, in an order that respects their edges.
trait Items {
    /// Equal for the same item in each round of a loop. If `is_loose`, also for items that are alike.
    fn tokens(&self, is_loose: bool) -> Vec<usize>;
    fn ties(&self, item: usize) -> Vec<Tie<'_>>;
    /// The lines and the colour of the box for these items.
    fn describe(&self, items: &[usize]) -> (Vec<String>, &'static str);
}

pub(super) struct Shape {
    /// The first is its title.
    lines: Vec<String>,
    colour: &'static str,
    /// Indexes [`Diagram::frames`].
    frame: Option<usize>,
}

/// Surrounds one round of a loop.
struct Frame {
    label: String,
    parent: Option<usize>,
}

/// One that leads to an earlier box goes to the next round.
struct Arrow {
    from: usize,
    to: usize,
    reason: Reason,
    lines: Vec<String>,
}

#[derive(Default)]
pub(super) struct Diagram {
    pub(super) boxes: Vec<Shape>,
    frames: Vec<Frame>,
    arrows: Vec<Arrow>,
    pub(super) notes: Vec<String>,
    /// The box of each item.
    places: Vec<usize>,
}

/// Users' text as lines that any format can hold, and that fit in a box.
fn fitted(lines: &[String]) -> Vec<String> {
    let fit = |line: &str| {
        let is_unprintable = |it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}');
        let mut characters =
            line.chars().map(|it| if is_unprintable(it) { '\u{fffd}' } else { it });
        let start = String::from_iter(characters.by_ref().take(MOST_CHARACTERS));
        if characters.next().is_some() { start + "…" } else { start }
    };
    lines.iter().flat_map(|text| text.split('\n').take(MOST_LINES)).map(fit).collect()
}

impl Diagram {
    pub(super) fn of(tasks: &TaskGraph) -> Self {
        match tasks.drawing.shows_instructions {
            true => Self::new(tasks, &instructions::Instructions::of(tasks), tasks.drawing),
            false => Self::new(tasks, &tasks::Tasks::of(tasks), tasks.drawing),
        }
    }

    /// The default drawing as a page has room for it, and the box of each step that has one.
    pub(super) fn with_places(tasks: &TaskGraph) -> (Self, Vec<Option<usize>>) {
        let items = tasks::Tasks::of(tasks);
        let mut diagram = Self::new(tasks, &items, Drawing::default());
        if diagram.boxes.len() > FEW_BOXES {
            // One arrow round a long loop would push all of it aside.
            diagram.arrows.retain(|arrow| arrow.from < arrow.to);
        }
        if diagram.boxes.len() + diagram.arrows.len() > MOST_WITH_DETAILS {
            diagram.boxes.iter_mut().for_each(|shape| shape.lines.truncate(1));
            diagram.arrows.iter_mut().for_each(|arrow| arrow.lines.clear());
        }
        let places =
            items.of_step.iter().map(|item| item.map(|item| diagram.places[item])).collect();
        (diagram, places)
    }

    fn new(tasks: &TaskGraph, items: &impl Items, drawing: Drawing) -> Self {
        let (mut diagram, exact) = (Self::default(), items.tokens(false));
        let size = |folded: &[Folded]| folded.iter().map(Folded::size).sum::<usize>();
        let mut folded =
            if drawing.is_unfolded { fold::unfolded(exact.len()) } else { fold::loops(&exact) };
        if !drawing.is_unfolded && size(&folded) > FEW_BOXES {
            let loose = items.tokens(true);
            let loops = fold::loops(&loose);
            if size(&loops) > READABLE_BOXES {
                folded = fold::by_kind(&loose);
                diagram.notes.push("Each box stands for all of one name and source line".into());
            } else if size(&folded) > READABLE_BOXES.min(3 * size(&loops)) {
                folded = loops;
                diagram
                    .notes
                    .push("Loops are folded by name and source line, whatever their data".into());
            }
        }
        diagram.notes.extend(tasks.dropped_note());
        diagram.places = vec![0; exact.len()];
        diagram.add(items, folded, None);
        diagram.connect(tasks, items, drawing);
        diagram
    }

    fn add(&mut self, items: &impl Items, folded: Vec<Folded>, frame: Option<usize>) {
        for part in folded {
            match part {
                Folded::Items(members) => {
                    members.iter().for_each(|&item| self.places[item] = self.boxes.len());
                    let (lines, colour) = items.describe(&members);
                    self.boxes.push(Shape { lines: fitted(&lines), colour, frame });
                }
                Folded::Loop { rounds, body } => {
                    let label = format!("× {}", count(rounds as u64));
                    if let [Folded::Items(_)] = body[..] {
                        self.add(items, body, frame);
                        self.boxes.last_mut().expect("it was just added").lines[0] +=
                            &format!("  {label}");
                    } else {
                        self.frames.push(Frame { label, parent: frame });
                        self.add(items, body, Some(self.frames.len() - 1));
                    }
                }
            }
        }
    }

    fn connect(&mut self, tasks: &TaskGraph, items: &impl Items, drawing: Drawing) {
        let sources = |item| Vec::from_iter(items.ties(item).iter().map(|tie| tie.from));
        let mut kept = Vec::from_iter((0..self.places.len()).map(sources));
        if !drawing.has_all_edges {
            reduce::reduce(&mut kept);
        }
        let mut arrows = BTreeMap::<_, Vec<Tie>>::new();
        for (item, mut kept) in kept.into_iter().enumerate() {
            kept.sort_unstable();
            for tie in items.ties(item) {
                if tie.reason == Reason::Wait || kept.binary_search(&tie.from).is_ok() {
                    arrows.entry((self.places[tie.from], self.places[item])).or_default().push(tie);
                }
            }
        }
        for ((from, to), mut ties) in arrows {
            ties.sort_by_key(|tie| tie.reason);
            let (reason, labels) =
                (ties[0].reason, ties.iter().filter_map(|tie| tasks.label(tie.dependency?)));
            let mut lines = first_few(labels, if from == to { 1 } else { 2 });
            if reason == Reason::Wait {
                lines.insert(0, "wait".into());
            }
            if from == to {
                let chain = ["in a chain".to_owned()].into_iter().chain(lines);
                self.boxes[to].lines.extend(fitted(&[Vec::from_iter(chain).join(": ")]));
            } else {
                self.arrows.push(Arrow { from, to, reason, lines: fitted(&lines) });
            }
        }
    }
}

impl TaskGraph {
    /// Chooses what [`to_dot`](Self::to_dot) and [`to_svg`](Self::to_svg) show.
    #[must_use]
    pub fn drawn(self, drawing: Drawing) -> Self {
        Self { drawing, ..self }
    }
}
