package report

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// Progress draws a bar on a terminal as its Reader is read. It stays silent
// about an input that takes only a moment.
type Progress struct {
	Reader   io.Reader
	Size     int64 // 0 if unknown, as for a pipe
	Terminal io.Writer
	Interval time.Duration // between drawings, and before the first

	read  int64
	due   time.Time
	drawn int
}

func (p *Progress) Read(b []byte) (int, error) {
	n, err := p.Reader.Read(b)
	p.read += int64(n)
	if now := time.Now(); !now.Before(p.due) {
		if !p.due.IsZero() {
			p.draw()
		}
		p.due = now.Add(p.Interval)
	}
	return n, err
}

// Restart reads the same bytes again from another place, and none that a growing file has gained since.
func (p *Progress) Restart(again io.ReaderAt) {
	p.Reader = io.NewSectionReader(again, 0, p.read)
	p.Size = p.read
	p.read = 0
}

func (p *Progress) draw() {
	const cells = 30
	line := scaled(float64(p.read), "B") + " read"
	if p.Size > 0 {
		done := min(p.read, p.Size)
		line = fmt.Sprintf("[%-*s] %3d%%  %s", cells, strings.Repeat("=", int(done*cells/p.Size)), done*100/p.Size, line)
	}
	p.drawn = max(p.drawn, len(line))
	fmt.Fprintf(p.Terminal, "\r%-*s", p.drawn, line)
}

// Erase takes the bar away.
func (p *Progress) Erase() {
	if p.drawn > 0 {
		fmt.Fprintf(p.Terminal, "\r%*s\r", p.drawn, "")
	}
}
