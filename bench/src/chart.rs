//! A table as an SVG chart: a panel of bars for each column of numbers.

use std::fmt::Write;

use serde_json::Value;

use crate::report::{Findings, cell};

const COLOURS: [&str; 3] = ["#0072b2", "#e69f00", "#009e73"];
const PANELS_ACROSS: usize = 2;
const PANEL_WIDTH: usize = 420;
const LINE_HEIGHT: usize = 22;
const LABEL_WIDTH: usize = 140;
const LONGEST_BAR: f64 = 220.0;

/// The first column names the rows.
pub fn draw(table: &Findings) -> Result<String, std::fmt::Error> {
    let (measures, panel_height) = (&table.header[1..], (table.rows.len() + 2) * LINE_HEIGHT);
    let (width, height) =
        (PANELS_ACROSS * PANEL_WIDTH, measures.len().div_ceil(PANELS_ACROSS) * panel_height);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         font-family='sans-serif' font-size='13' fill='#222'>\n\
         <title>{}</title><rect width='100%' height='100%' fill='#fff'/>\n",
        plain(table.title)
    );
    for (panel, measure) in measures.iter().enumerate() {
        let (left, top) = (panel % PANELS_ACROSS * PANEL_WIDTH + 12, panel / PANELS_ACROSS * panel_height);
        writeln!(svg, "<g transform='translate({left} {top})'>")?;
        writeln!(svg, "<text y='{LINE_HEIGHT}' font-weight='bold'>{}</text>", plain(measure))?;
        let number = |row: &Value| row[panel + 1].as_f64().unwrap_or_default();
        let largest = table.rows.iter().map(number).fold(f64::MIN_POSITIVE, f64::max);
        for (index, (row, colour)) in table.rows.iter().zip(COLOURS.iter().cycle()).enumerate() {
            let (line, length) = ((index + 2) * LINE_HEIGHT, (number(row) / largest * LONGEST_BAR).max(1.0));
            let (name, value) = (plain(&cell(&row[0])), plain(&cell(&row[panel + 1])));
            writeln!(
                svg,
                "<text y='{line}'>{name}</text>\
                 <rect x='{LABEL_WIDTH}' y='{}' width='{length:.1}' height='16' fill='{colour}'/>\
                 <text x='{:.1}' y='{line}'>{value}</text>",
                line - 13,
                LABEL_WIDTH as f64 + length + 6.0,
            )?;
        }
        svg += "</g>\n";
    }
    Ok(svg + "</svg>\n")
}

fn plain(markdown: &str) -> String {
    markdown.replace('`', "").replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bars_are_in_proportion_and_names_stay_text() {
        let rows = vec![json!(["`a<b`", 10]), json!(["c", 40])];
        let table =
            Findings { title: "T", method: String::new(), header: &["", "ms"], rows, targets: vec![] };
        let svg = draw(&table).unwrap();
        for part in [">a&lt;b<", "width='55.0'", "width='220.0'", ">40<"] {
            assert!(svg.contains(part), "{part} is not in {svg}");
        }
    }
}
