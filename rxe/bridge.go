package rxe

import (
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
)

// These are embedded under names of our own, which keeps the fields unexported.
type (
	behindDevice = bridge.Behind[engine.Device]
	behindQP     = bridge.Behind[engine.QP]
	ownedBy      = bridge.Owner[Device]
	whenClosed   = bridge.Closing   //nolint:unused // package bridge calls its method
	placedOn     = bridge.Placement //nolint:unused // package bridge calls its method
)
