package agent

import (
	"fmt"

	"github.com/gorxe/gorxe/qp"
)

// Advance takes a QP from the state from up through INIT, RTR and RTS as far as
// attr.State, giving each step the attributes that it requires.
func Advance(v Verbs, q QPHandle, transport qp.Type, from qp.State, attr qp.Attr) error {
	for target, state := min(attr.State, qp.RTS), from+1; state <= target; state++ {
		attr.State = state
		required, _, _ := qp.Transition(transport, state-1, state)
		if err := v.ModifyQP(q, attr, qp.AttrState|required); err != nil {
			return fmt.Errorf("moving the QP to %v: %w", state, err)
		}
	}
	return nil
}

// MTUs lists the path MTUs in bytes.
var MTUs = []int{256, 512, 1024, 2048, 4096}
