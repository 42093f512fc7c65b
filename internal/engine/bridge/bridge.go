// Package bridge lets the project's own packages reach behind package rxe's
// types, with nothing exported from it for the purpose. Package rxe fills in
// these functions, and cannot be imported here, so its types appear as any.
package bridge

import (
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
)

var (
	// Engine returns the engine behind a *rxe.Device.
	Engine func(device any) *engine.Device
	// QP returns the engine's queue pair behind a *rxe.QP.
	QP func(qp any) *engine.QP
	// DeviceOf returns the *rxe.Device that a *rxe.PD or a *rxe.QP belongs to.
	DeviceOf func(object any) any
	// Open returns a *rxe.Device for an rxe.Config, on a simulation. attach
	// is given the checked addresses and buffer size, and returns the link.
	Open func(config any, simulation engine.Simulation, attach func(link.Config) (link.Link, error)) (any, error)
)
