package plot

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTicksAreRoundAndCoverTheData(t *testing.T) {
	require.Equal(t, []float64{0, 1}, ticks(0))
	require.Equal(t, []float64{0, 1, 2, 3, 4, 5}, ticks(5))
	require.Equal(t, []float64{0, 50, 100, 150, 200, 250, 300}, ticks(257))
}

func TestCurveSpansTheAxesAndTextIsEscaped(t *testing.T) {
	svg := string((&Plot{X: "<x>", Y: `"y"`, Curves: []Curve{{"<c>", []Point{{0, 0}, {5, 10}}}}}).SVG())
	require.Contains(t, svg, "M38.0 194.0L388.0 40.0")
	require.NotRegexp(t, `<x>|"y"|<c>`, svg)
}
