//! Finds where a diagram's boxes and arrows go: with dagre, or in plain layers if it is too large for that.

use dagre::graph::{Graph, GraphOptions};
use dagre::layout::types::LabelPos;
use dagre::{EdgeLabel, LayoutOptions, NodeLabel};
use petgraph::unionfind::UnionFind;

use super::{Arrow, Diagram, fold};

pub(super) const LINE_HEIGHT: f64 = 15.0;
/// The widths of a character in a title and in smaller text, with room for wide fonts.
const TITLE_WIDTH: f64 = 8.2;
const SMALL_WIDTH: f64 = 6.4;
const GAP: f64 = 22.0;
/// Of a diagram with several parts, roughly.
const WIDTH_OVER_HEIGHT: f64 = 3.0;
/// Dagre's time grows with the boxes and with the layers that the arrows cross.
const MOST_FOR_DAGRE: usize = 2500;
/// More arrows than this go without labels, which would hide them.
const MOST_LABELS: usize = 80;

pub(super) type Point = [f64; 2];

#[derive(Clone, Copy, Default)]
pub(super) struct Rectangle {
    pub(super) centre: Point,
    pub(super) size: Point,
}

impl Rectangle {
    pub(super) fn corner(&self, sign: f64) -> Point {
        [0, 1].map(|axis| self.centre[axis] + sign * self.size[axis] / 2.0)
    }
}

pub(super) struct Route {
    pub(super) points: Vec<Point>,
    pub(super) label: Option<Rectangle>,
}

impl Route {
    fn extent(&self) -> impl Iterator<Item = Rectangle> {
        self.points.iter().map(|&centre| Rectangle { centre, size: [0.0; 2] }).chain(self.label)
    }
}

pub(super) struct Layout {
    pub(super) boxes: Vec<Rectangle>,
    pub(super) frames: Vec<Rectangle>,
    pub(super) routes: Vec<Route>,
}

fn text_size(lines: &[String], first_width: f64) -> Point {
    // East Asian characters, from Hangul on, are twice as wide.
    let columns =
        |line: &str| line.chars().map(|it| if it >= '\u{2e80}' { 2.0 } else { 1.0 }).sum::<f64>();
    let widths = std::iter::once(first_width).chain(std::iter::repeat(SMALL_WIDTH));
    let width =
        lines.iter().zip(widths).map(|(line, width)| columns(line) * width).fold(0.0, f64::max);
    [width, lines.len() as f64 * LINE_HEIGHT]
}

impl Layout {
    pub(super) fn of(diagram: &Diagram) -> Self {
        let size =
            |shape: &super::Shape| text_size(&shape.lines, TITLE_WIDTH).map(|length| length + 12.0);
        let sizes = Vec::from_iter(diagram.boxes.iter().map(size));
        // Arrows are sorted by their tails, so a box's layer is settled before it is used.
        let mut layers = vec![0usize; sizes.len()];
        for arrow in diagram.arrows.iter().filter(|arrow| arrow.from < arrow.to) {
            layers[arrow.to] = layers[arrow.to].max(layers[arrow.from] + 1);
        }
        let crossed =
            diagram.arrows.iter().map(|arrow| layers[arrow.from].abs_diff(layers[arrow.to]));
        let is_small = (1..=MOST_FOR_DAGRE).contains(&(sizes.len() + crossed.sum::<usize>()));
        let careful = is_small.then(|| Self::by_dagre(diagram, &sizes)).flatten();
        let mut layout = careful.unwrap_or_else(|| Self::in_layers(diagram, &sizes, &layers));
        layout.arrange_parts(diagram);
        layout
    }

    fn by_dagre(diagram: &Diagram, sizes: &[Point]) -> Option<Self> {
        let compound = !diagram.frames.is_empty();
        let mut graph =
            Graph::with_options(GraphOptions { directed: true, multigraph: true, compound });
        let frame_name = |frame: usize| format!("frame {frame}");
        let frames = diagram
            .frames
            .iter()
            .enumerate()
            .map(|(index, it)| (frame_name(index), [0.0; 2], it.parent));
        let boxes = diagram
            .boxes
            .iter()
            .enumerate()
            .map(|(index, it)| (index.to_string(), sizes[index], it.frame));
        for (name, [width, height], parent) in frames.chain(boxes) {
            graph.set_node(&name, Some(NodeLabel { width, height, ..NodeLabel::default() }));
            parent
                .into_iter()
                .for_each(|parent| _ = graph.set_parent(&name, Some(&frame_name(parent))));
        }
        // An arrow to the next round is laid out the other way, which keeps the loop's order.
        let ends = |arrow: &Arrow| {
            [arrow.from.min(arrow.to), arrow.from.max(arrow.to)].map(|end| end.to_string())
        };
        let has_labels = diagram.arrows.len() <= MOST_LABELS;
        for (index, arrow) in diagram.arrows.iter().enumerate() {
            let [width, height] =
                text_size(if has_labels { &arrow.lines } else { &[] }, SMALL_WIDTH);
            let ([upper, lower], label) = (
                ends(arrow),
                EdgeLabel { width, height, labelpos: LabelPos::Center, ..EdgeLabel::default() },
            );
            graph.set_edge(upper, lower, Some(label), Some(&index.to_string()));
        }
        let ranksep = 1.5 * GAP;
        let options =
            LayoutOptions { nodesep: GAP, edgesep: GAP / 2.0, ranksep, ..LayoutOptions::default() };
        crate::unwind::run_quietly(|| dagre::layout(&mut graph, Some(options)));

        let rectangle = |name: String| {
            let node = graph.node(&name)?;
            Some(Rectangle { centre: [node.x?, node.y?], size: [node.width, node.height] })
        };
        let route = |(index, arrow): (usize, &Arrow)| {
            let [upper, lower] = ends(arrow);
            let edge = graph.edge(&upper, &lower, Some(&index.to_string()))?;
            let mut points = Vec::from_iter(edge.points.iter().map(|point| [point.x, point.y]));
            if arrow.to < arrow.from {
                points.reverse();
            }
            let size = text_size(&arrow.lines, SMALL_WIDTH);
            let label = edge
                .x
                .zip(edge.y)
                .filter(|_| has_labels)
                .map(|(x, y)| Rectangle { centre: [x, y], size });
            (points.len() >= 2).then_some(Route { points, label })
        };
        Some(Self {
            boxes: (0..sizes.len())
                .map(|index| rectangle(index.to_string()))
                .collect::<Option<_>>()?,
            frames: (0..diagram.frames.len())
                .map(|index| rectangle(frame_name(index)))
                .collect::<Option<_>>()?,
            routes: diagram.arrows.iter().enumerate().map(route).collect::<Option<_>>()?,
        })
    }

    /// In linear time, with straight arrows.
    fn in_layers(diagram: &Diagram, sizes: &[Point], layers: &[usize]) -> Self {
        let pitch = sizes.iter().map(|size| size[1]).fold(0.0, f64::max) + 2.0 * GAP;
        let mut widths = vec![0.0; sizes.len()];
        let place = |(&size, &layer): (&Point, &usize)| {
            widths[layer] += size[0] + GAP;
            Rectangle { centre: [widths[layer] - size[0] / 2.0, layer as f64 * pitch], size }
        };
        let mut boxes = Vec::from_iter(sizes.iter().zip(layers).map(place));
        boxes
            .iter_mut()
            .zip(layers)
            .for_each(|(shape, &layer)| shape.centre[0] -= widths[layer] / 2.0);
        let route = |&Arrow { from, to, .. }: &Arrow| {
            let down = if from < to { 1.0 } else { -1.0 };
            let side = |shape: Rectangle, sign: f64| [shape.centre[0], shape.corner(sign)[1]];
            Route { points: vec![side(boxes[from], down), side(boxes[to], -down)], label: None }
        };
        let routes = diagram.arrows.iter().map(route).collect();
        let mut within = vec![Vec::new(); diagram.frames.len()];
        for (shape, rectangle) in diagram.boxes.iter().zip(&boxes) {
            let frames = std::iter::successors(shape.frame, |&frame| diagram.frames[frame].parent);
            frames.for_each(|frame| within[frame].push(*rectangle));
        }
        let frames = within.into_iter().map(|boxes| surround(boxes, GAP / 2.0)).collect();
        Self { boxes, frames, routes }
    }

    /// Sets the parts that nothing connects in rows, in the order that they were submitted.
    fn arrange_parts(&mut self, diagram: &Diagram) {
        let frame = |index: usize| self.boxes.len() + index;
        let mut parts = UnionFind::new(frame(self.frames.len()));
        let parents = diagram
            .boxes
            .iter()
            .map(|it| it.frame)
            .chain(diagram.frames.iter().map(|it| it.parent));
        let inside =
            parents.enumerate().filter_map(|(index, parent)| Some((index, frame(parent?))));
        for (one, other) in inside.chain(diagram.arrows.iter().map(|it| (it.from, it.to))) {
            parts.union(one, other);
        }
        let part_of = fold::tokens(parts.into_labeling());
        let mut members = vec![Vec::new(); part_of.iter().max().map_or(0, |last| last + 1)];
        let shapes = self.boxes.iter().chain(&self.frames).zip(&part_of);
        shapes.for_each(|(&shape, &part)| members[part].push(shape));
        for (route, arrow) in self.routes.iter().zip(&diagram.arrows) {
            members[part_of[arrow.from]].extend(route.extent());
        }
        let areas = Vec::from_iter(members.into_iter().map(|shapes| surround(shapes, GAP / 1.5)));
        let total: f64 = areas.iter().map(|area| area.size[0] * area.size[1]).sum();
        let (width, mut next, mut bottom) = ((total * WIDTH_OVER_HEIGHT).sqrt(), [0.0; 2], 0.0f64);
        let shifts = Vec::from_iter(areas.iter().map(|area| {
            if next[0] > 0.0 && next[0] + area.size[0] / 2.0 > width {
                next = [0.0, bottom];
            }
            let shift = [0, 1].map(|axis| next[axis] - area.corner(-1.0)[axis]);
            (next[0], bottom) = (next[0] + area.size[0], bottom.max(next[1] + area.size[1]));
            shift
        }));
        let shift = |point: &mut Point, of: usize| {
            *point = [0, 1].map(|axis| point[axis] + shifts[part_of[of]][axis])
        };
        let shapes = self.boxes.iter_mut().chain(&mut self.frames).enumerate();
        shapes.for_each(|(index, shape)| shift(&mut shape.centre, index));
        for (Route { points, label }, arrow) in self.routes.iter_mut().zip(&diagram.arrows) {
            let label = label.iter_mut().map(|label| &mut label.centre);
            points.iter_mut().chain(label).for_each(|point| shift(point, arrow.from));
        }
    }

    pub(super) fn bounds(&self) -> Rectangle {
        let routes = self.routes.iter().flat_map(Route::extent);
        surround(self.boxes.iter().chain(&self.frames).copied().chain(routes), GAP)
    }
}

fn surround(rectangles: impl IntoIterator<Item = Rectangle>, margin: f64) -> Rectangle {
    let corners = rectangles.into_iter().map(|it| (it.corner(-1.0), it.corner(1.0)));
    let widen = |(low, high): (Point, Point), (from, to): (Point, Point)| {
        ([0, 1].map(|axis| low[axis].min(from[axis])), [0, 1].map(|axis| high[axis].max(to[axis])))
    };
    let (low, high) = corners.reduce(widen).unwrap_or_default();
    Rectangle {
        centre: [0, 1].map(|axis| low[axis].midpoint(high[axis])),
        size: [0, 1].map(|axis| high[axis] - low[axis] + 2.0 * margin),
    }
}
