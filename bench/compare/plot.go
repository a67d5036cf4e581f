package main

import (
	"fmt"
	"html"
	"strings"
)

// The plot's measures, in pixels, and the ratio at which its bars are cut off.
const (
	panelWidth, panelGap       = 300.0, 16.0
	margin, chartTop, baseline = 40.0, 84.0, 284.0
	highest                    = 1.5

	textColor, barColor, lossColor = "#24292f", "#2b6cb0", "#c05621"
)

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y float64, size int, anchor, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" font-size="%d" text-anchor="%s">%s</text>`+"\n", x, y, size, anchor, html.EscapeString(text))
}

func (c *canvas) box(x, y, width, height float64, color string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`+"\n", x, y, width, height, color)
}

// level returns the y coordinate of a ratio.
func level(ratio float64) float64 { return baseline - (baseline-chartTop)*min(ratio, highest)/highest }

// plot draws a panel of bars for each of our rows, as SVG.
func plot(tables []table) string {
	var c canvas
	x := margin
	for _, t := range tables {
		for _, r := range t.rows {
			if r.ours() {
				c.panel(x, t, r)
				x += panelWidth + panelGap
			}
		}
	}
	for ratio := 0.0; ratio <= highest; ratio += 0.5 {
		c.text(margin-6, level(ratio)+4, 12, "end", fmt.Sprintf("%.1f", ratio))
	}
	c.text(margin, 24, 16, "start", "Kolo's time over the fastest peer's: lower is better")
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %.0[1]f %.0[2]f" font-family="sans-serif" fill="%s">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, x, baseline+64, textColor, c.String())
}

func (c *canvas) panel(left float64, t table, r row) {
	c.text(left, 48, 14, "start", r.name)
	c.text(left, 64, 12, "start", t.job.String())
	for ratio, color := range []string{textColor, "#e1e4e8", "#8c959f", "#e1e4e8"} {
		c.box(left, level(float64(ratio)/2), panelWidth, 1, color)
	}
	ratios := t.ratios(r)
	if ratios == nil {
		c.text(left+panelWidth/2, level(0.7), 14, "middle", "no figures")
	}
	for column, ratio := range ratios {
		step := panelWidth / float64(len(ratios))
		middle, top := left+step*(float64(column)+0.5), level(ratio.value())
		color := barColor
		if ratio.loses() {
			color = lossColor
		}
		c.box(middle-0.35*step, top, 0.7*step, baseline-top, color)
		c.text(middle, top-5, 10, "middle", fmt.Sprintf("%.2f", ratio.value()))
		fmt.Fprintf(c, `<g transform="rotate(-50 %.1f %.1f)">`, middle+4, baseline+10)
		c.text(middle+4, baseline+10, 11, "end", t.heading(column))
		c.WriteString("</g>\n")
	}
}
