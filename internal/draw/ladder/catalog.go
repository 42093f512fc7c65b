package ladder

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strings"

	"github.com/gorxe/gorxe/internal/draw/anatomy"
)

// A catalog holds the headers of a page's packets for its script to draw. Packets
// have most of their fields in common, so each part is kept once and named by its index.
type catalog struct {
	Titles  table `json:"titles"`  // [name, title]
	Kinds   table `json:"kinds"`   // of field: [name, width, meaning]
	Fields  table `json:"fields"`  // [kind, value, bits in hex, and what they were if they have changed]
	Headers table `json:"headers"` // [title, text, fields...]
}

// add returns the indexes of a packet's headers.
func (c *catalog) add(headers []anatomy.Header) string {
	var indexes []string
	for _, h := range headers {
		row := []any{c.Titles.add(h.Name, h.Title), h.Text}
		for _, f := range h.Fields {
			field := []any{c.Kinds.add(f.Name, f.Width(), f.Meaning), f.Value, inHex(f.Bits)}
			if f.Was != "" {
				field = append(field, inHex(f.Was))
			}
			row = append(row, c.Fields.add(field...))
		}
		indexes = append(indexes, fmt.Sprint(c.Headers.add(row...)))
	}
	return strings.Join(indexes, " ")
}

// inHex returns "" for bits that are not known.
func inHex(bits string) string {
	if n, ok := new(big.Int).SetString(bits, 2); ok {
		return n.Text(16)
	}
	return ""
}

// A table is a JSON array of distinct rows.
type table struct {
	rows    []json.RawMessage
	indexes map[string]int
}

func (t *table) add(cells ...any) int {
	row, _ := json.Marshal(cells) // of strings and numbers, so it cannot fail
	index, found := t.indexes[string(row)]
	if !found {
		if t.indexes == nil {
			t.indexes = map[string]int{}
		}
		index = len(t.rows)
		t.indexes[string(row)] = index
		t.rows = append(t.rows, row)
	}
	return index
}

func (t table) MarshalJSON() ([]byte, error) { return json.Marshal(t.rows) }
