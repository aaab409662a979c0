package console

import (
	"time"

	"github.com/tillhook/tillhook/store"
)

// A chart is drawn in SVG's attributes, since the content policy forbids inline styles.
type chart struct {
	Title       string
	Bars        []bar
	Total, Peak heap
	From        time.Time
}

type bar struct {
	store.Bucket
	X, Y, Height int
}

// In the units of the template's viewBox.
const (
	barPitch    = 10
	chartHeight = 60
)

func newChart(title string, series []store.Bucket) chart {
	c := chart{Title: title, From: series[0].From}
	for _, b := range series {
		c.Total.add(store.Tally{Count: b.Count, Capped: b.Capped})
		c.Peak.Count = max(c.Peak.Count, b.Count)
	}
	c.Peak.Capped = c.Total.Capped
	for i, b := range series {
		height := 1
		if b.Count > 0 {
			height = max(3, b.Count*chartHeight/c.Peak.Count)
		}
		c.Bars = append(c.Bars, bar{b, i * barPitch, chartHeight - height, height})
	}
	return c
}
