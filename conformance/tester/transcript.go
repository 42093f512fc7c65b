package tester

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

const (
	maxEntries = 1 << 14 // kept of one case
	// A longer ladder shows only its start and its end.
	ladderHead, ladderTail = 24, 16
)

// A transcript is all that happened in one case.
type transcript struct {
	start   time.Time
	entries []entry
}

// An entry is a packet, or something that the device's host did or saw.
type entry struct {
	frame      *Frame
	fromDevice bool
	at         time.Time
	event      string
}

func (s *transcript) record(e entry) {
	if len(s.entries) < maxEntries {
		s.entries = append(s.entries, e)
	}
}

// Event records what happened on the device's host, after the packets that came before it.
func (t *T) Event(format string, args ...any) {
	t.Collect(0)
	t.record(entry{fromDevice: true, at: t.Now(), event: fmt.Sprintf(format, args...)})
}

func (s *transcript) ladder() string {
	l := ladder.Ladder{Left: "tester", Right: "device"}
	for i, e := range s.entries {
		switch hidden := len(s.entries) - ladderHead - ladderTail; {
		case i < ladderHead || i >= ladderHead+hidden:
			l.Steps = append(l.Steps, e.step(s.start))
		case i == ladderHead:
			l.Steps = append(l.Steps, ladder.Step{Kind: ladder.Heading, Label: fmt.Sprintf("%d more steps", hidden)})
		}
	}
	var text strings.Builder
	_ = l.WriteText(&text) // a Builder does not fail
	return text.String()
}

func (e entry) step(start time.Time) ladder.Step {
	side, f := ladder.Left, e.frame
	if e.fromDevice {
		side = ladder.Right
	}
	if f == nil {
		return ladder.Step{Kind: ladder.Local, Time: e.at.Sub(start), From: side, Label: e.event}
	}
	step := ladder.Packet(f.At.Sub(start), side, &f.Packet)
	switch m, err := f.MAD(); {
	case f.runt:
		step.Label = fmt.Sprintf("runt of %d B", len(f.bytes))
	case f.BadICRC:
		step.Note = "wrong ICRC"
	case err == nil:
		step.Label = "CM " + m.Message.Attribute().String()
	}
	return step
}

// MAD returns the CM message in the packet.
func (f *Frame) MAD() (mad.MAD, error) {
	if f.runt || f.DestQP != packet.GSIQPN {
		return mad.MAD{}, mad.ErrUnsupported
	}
	return mad.Parse(f.Payload)
}

// Describe returns the packet as text for a result.
func (f *Frame) Describe() string {
	if f.runt {
		return fmt.Sprintf("%d bytes, too few for the headers: %x", len(f.bytes), f.bytes)
	}
	if m, err := f.MAD(); err == nil {
		return m.String()
	}
	return Describe(&f.Packet)
}

var unsafeInFileName = regexp.MustCompile(`[^a-zA-Z0-9.-]`)

// FileName returns the name, without an extension, of the files that a case leaves. No two cases share one,
// even where capitals do not count: a name that cannot be read back from it gets a hash.
func FileName(caseName string) string {
	const longest = 200
	name := unsafeInFileName.ReplaceAllString(caseName, "_")
	if len(name) <= longest && strings.ReplaceAll(strings.ToLower(name), "_", "/") == caseName {
		return name
	}
	return fmt.Sprintf("%.200s~%.6x", name, sha256.Sum256([]byte(caseName)))
}

// saveCapture writes the packets to a pcap file named after the case, and returns its path.
func (s *transcript) saveCapture(dir, caseName string) (string, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	path := filepath.Join(dir, FileName(caseName)+".pcap")
	var packets bytes.Buffer
	w := capture.NewWriter(&packets)
	for _, e := range s.entries {
		if f := e.frame; f != nil {
			w.WritePacket(f.At, f.Envelope, f.bytes)
		}
	}
	_ = w.Close()                                           // a Buffer does not fail
	return path, os.WriteFile(path, packets.Bytes(), 0o600) // for its owner alone, since packets show keys and data
}

// Unrecorded takes steps that stay out of the case's ladder and capture, unless they fail.
func (s *transcript) Unrecorded(steps func()) {
	before := s.entries
	steps()
	s.entries = before
}
