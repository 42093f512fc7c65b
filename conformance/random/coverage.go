package random

import "strconv"

// A lengthClass is how a length falls into packets.
type lengthClass int

const (
	anyLength lengthClass = iota
	empty
	short
	oneMTU
	wholeMTUs
	ragged
)

var classNames = []string{anyLength: "any", empty: "0", short: "< MTU", oneMTU: "MTU", wholeMTUs: "n MTUs", ragged: "n MTUs + part"}

func classOf(length, mtu int) lengthClass {
	switch {
	case length == 0:
		return empty
	case length < mtu:
		return short
	case length == mtu:
		return oneMTU
	case length%mtu == 0:
		return wholeMTUs
	}
	return ragged
}

// A cell is one message's place in the table.
type cell struct {
	role        Role
	op          operation
	class       lengthClass
	disturbance Disturbance
}

// A tally counts messages by role, operation, class of length and disturbance.
type tally map[cell]int

func (c tally) add(cells []cell) {
	for _, cell := range cells {
		c[cell]++
	}
}

// Coverage says how many messages of each kind met each disturbance.
type Coverage []Row

// A Row is the messages of one kind.
type Row struct {
	Role      Role                `json:"role"`
	Operation string              `json:"operation"`
	Length    string              `json:"length"`
	Counts    map[Disturbance]int `json:"counts"`
}

// rows returns a row for each class of length of each operation that was tried, even if it is empty.
func (c tally) rows() (rows Coverage) {
	tried := map[cell]bool{}
	for at := range c {
		tried[cell{role: at.role, op: at.op}] = true
	}
	for _, role := range []Role{asResponder, asRequester, asStreamer} {
		for op := range operation(len(operations)) {
			if !tried[cell{role: role, op: op}] {
				continue
			}
			name, classes := op.String(), []lengthClass{empty, short, oneMTU, wholeMTUs, ragged}
			if role == asStreamer {
				name = "any"
				classes = []lengthClass{anyLength}
			} else if op.isAtomic() {
				classes = []lengthClass{short}
			}
			for _, class := range classes {
				row := Row{role, name, classNames[class], map[Disturbance]int{}}
				for _, d := range allDisturbances {
					if applies(cell{role, op, class, d}) {
						row.Counts[d] = c[cell{role, op, class, d}]
					}
				}
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// applies reports whether any sequence could reach a cell.
func applies(at cell) bool {
	switch at.disturbance {
	case duplicate, lateDuplicate:
		return at.role == asResponder
	case resumed:
		return at.role == asResponder && at.op == opRead && at.class >= wholeMTUs
	case lostAnswer:
		return at.role != asResponder
	}
	return true
}

// Table returns a heading and the rows as text. A cell that does not apply has a dash.
func (c Coverage) Table() [][]string {
	table := [][]string{{"device as", "operation", "length"}}
	for _, d := range allDisturbances {
		table[0] = append(table[0], string(d))
	}
	for _, row := range c {
		cells := []string{string(row.Role), row.Operation, row.Length}
		for _, d := range allDisturbances {
			if n, applies := row.Counts[d]; applies {
				cells = append(cells, strconv.Itoa(n))
			} else {
				cells = append(cells, "-")
			}
		}
		table = append(table, cells)
	}
	return table
}
