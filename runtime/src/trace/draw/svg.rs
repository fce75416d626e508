//! Renders a diagram as a picture. Users' text goes only into text nodes, which the `svg` crate escapes.

use svg::Document;
use svg::node::element::{Definitions, Group, Marker, Path, Rectangle as Rect, Text, Title};

use super::layout::{LINE_HEIGHT, Layout, Point, Rectangle, Route};
use super::{Arrow, Diagram, Reason, Shape};

/// The width of a note's character.
const NOTE_WIDTH: f64 = 6.4;

fn rounded(rectangle: &Rectangle) -> Rect {
    let ([x, y], [width, height]) =
        (rectangle.corner(-1.0).map(f64::round), rectangle.size.map(f64::round));
    Rect::new().set("x", x).set("y", y).set("width", width).set("height", height).set("rx", 6)
}

fn text(line: &str, [x, y]: Point) -> Text {
    Text::new(line).set("x", x.round()).set("y", y.round())
}

/// Lines one below the other, round a centre.
fn centred(lines: &[String], [x, y]: Point) -> impl Iterator<Item = Text> {
    let top = y - LINE_HEIGHT * (lines.len() as f64 / 2.0 - 0.75);
    (0..).zip(lines).map(move |(row, line)| text(line, [x, top + f64::from(row) * LINE_HEIGHT]))
}

/// Rounds each bend off.
fn curve(points: &[Point]) -> String {
    let ([x, y], [last_x, last_y]) = (points[0], points[points.len() - 1]);
    let bends = points[1..].windows(2).map(|pair| {
        let [x, y] = [0, 1].map(|axis| pair[0][axis].midpoint(pair[1][axis]));
        format!("Q{:.0},{:.0} {x:.0},{y:.0}", pair[0][0], pair[0][1])
    });
    format!("M{x:.0},{y:.0}{}L{last_x:.0},{last_y:.0}", String::from_iter(bends))
}

fn arrow(Arrow { from, to, reason, lines }: &Arrow, route: &Route) -> Group {
    let line = Path::new()
        .set("d", curve(&route.points))
        .set("fill", "none")
        .set("stroke", reason.colour())
        .set("stroke-dasharray", if to < from { "5 4" } else { "none" })
        .set("marker-end", format!("url(#head-{reason:?})"));
    let group = Group::new().set("class", "arrow").set("data-ends", format!("{from} {to}"));
    let group = group.set("fill", reason.colour()).add(Title::new(lines.join("\n"))).add(line);
    let label = route.label.iter().flat_map(|label| centred(lines, label.centre));
    // A rim keeps the arrow out of its label.
    let rimmed = label.map(|line| {
        line.set("stroke", "white").set("stroke-width", 4).set("paint-order", "stroke")
    });
    rimmed.fold(group, Group::add)
}

fn shape(index: usize, Shape { lines, colour, .. }: &Shape, place: &Rectangle) -> Group {
    let outline = rounded(place).set("fill", *colour).set("stroke", "#5b6573");
    let group = Group::new().set("class", "box").set("data-box", index).add(outline);
    centred(lines, place.centre).enumerate().fold(group, |group, (row, line)| {
        group.add(if row == 0 {
            line.set("font-size", 12).set("font-weight", "bold")
        } else {
            line
        })
    })
}

pub(in crate::trace) fn render(diagram: &Diagram) -> String {
    let layout = Layout::of(diagram);
    let (bounds, notes) = (layout.bounds(), &diagram.notes);
    let [left, top] = bounds.corner(-1.0).map(f64::floor);
    let width = notes
        .iter()
        .map(|note| note.len() as f64 * NOTE_WIDTH)
        .fold(bounds.size[0], f64::max)
        .ceil();
    let height = (bounds.size[1] + notes.len() as f64 * LINE_HEIGHT).ceil();
    let heads = Reason::ALL.into_iter().map(|reason| {
        let head = Path::new().set("d", "M0,0L8,3.5L0,7z").set("fill", reason.colour());
        let marker = Marker::new().set("id", format!("head-{reason:?}")).set("orient", "auto");
        marker
            .set("markerUnits", "userSpaceOnUse")
            .set("markerWidth", 8)
            .set("markerHeight", 7)
            .set("refX", 8)
            .set("refY", 3.5)
            .add(head)
    });
    let paper = Rect::new().set("x", left).set("y", top).set("width", width).set("height", height);
    let mut picture = Document::new()
        .set("viewBox", (left, top, width, height))
        .set("width", width)
        .set("height", height)
        .set("font-family", "sans-serif")
        .set("font-size", 10.5)
        .set("text-anchor", "middle")
        .add(heads.fold(Definitions::new(), Definitions::add))
        .add(paper.set("fill", "white"));
    for (frame, place) in diagram.frames.iter().zip(&layout.frames) {
        let ([x, y], outline) = (place.corner(-1.0), rounded(place).set("fill", "#f3f5f8"));
        let label = text(&frame.label, [x + 2.0, y - 4.0]).set("text-anchor", "start");
        let group = Group::new().set("class", "loop").add(outline.set("stroke", "#8b95a3"));
        picture = picture.add(group.add(label.set("font-size", 14).set("font-weight", "bold")));
    }
    for (it, route) in diagram.arrows.iter().zip(&layout.routes) {
        picture = picture.add(arrow(it, route));
    }
    for (index, (it, place)) in diagram.boxes.iter().zip(&layout.boxes).enumerate() {
        picture = picture.add(shape(index, it, place));
    }
    let middle = [left + width / 2.0, top + height - notes.len() as f64 * LINE_HEIGHT / 2.0 - 4.0];
    centred(notes, middle).fold(picture, Document::add).to_string()
}
