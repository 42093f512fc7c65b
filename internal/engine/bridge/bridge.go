// Package bridge lets the project's own packages reach behind package rxe's
// types, with nothing exported from it for the purpose. Those types embed the
// holders declared here, whose contents only this package can take out.
package bridge

import (
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
)

// Behind holds the engine's object that stands behind one of rxe's.
type Behind[T any] struct{ object *T }

// Hide returns a holder for object.
func Hide[T any](object *T) Behind[T] { return Behind[T]{object} }

func (b Behind[T]) reveal() *T { return b.object }

// Engine returns the engine behind a *rxe.Device.
func Engine(device interface{ reveal() *engine.Device }) *engine.Device { return device.reveal() }

// QP returns the engine's queue pair behind a *rxe.QP.
func QP(qp interface{ reveal() *engine.QP }) *engine.QP { return qp.reveal() }

// Owner holds the device that an object belongs to. D is rxe.Device, which cannot be named here.
type Owner[D any] struct{ device *D }

// OwnedBy returns a holder for device.
func OwnedBy[D any](device *D) Owner[D] { return Owner[D]{device} }

func (o Owner[D]) owner() *D { return o.device }

// Owned is a *rxe.PD or a *rxe.QP.
type Owned[D any] interface{ owner() *D }

// DeviceOf returns the *rxe.Device that object belongs to.
func DeviceOf[D any](object Owned[D]) *D { return object.owner() }

// A Closing holds what is to be done once an object has been closed.
type Closing struct{ then *func() } // a pointer, which keeps its holder comparable

func (c *Closing) closing() *Closing { return c }

type closer interface{ closing() *Closing }

// WhenClosed has a *rxe.MR call f once it has been closed. Nobody else may have the region yet.
func WhenClosed(object closer, f func()) { object.closing().then = &f }

// Closed calls what WhenClosed was given, if anything.
func Closed(object closer) {
	if then := object.closing().then; then != nil {
		(*then)()
	}
}

// A Network is what a device is opened on, where that is not the host's own.
type Network struct {
	// Simulation, if set, supplies the time and runs the device's tasks.
	Simulation engine.Simulation
	// Concurrent says that it does so on a goroutine of its own.
	Concurrent bool
	// Attach is given the checked addresses and buffer size, and returns the link.
	Attach func(link.Config) (link.Link, error)
}

// Placement is the part of an rxe.Config that names its Network.
type Placement struct{ network *Network }

func (p *Placement) placement() *Placement { return p }

type placed interface{ placement() *Placement }

// Place makes rxe.Open put the device of an *rxe.Config on network.
func Place(config placed, network Network) { config.placement().network = &network }

// NetworkOf returns the network that an *rxe.Config was placed on, or else the host's.
func NetworkOf(config placed) Network {
	if network := config.placement().network; network != nil {
		return *network
	}
	return Network{Attach: link.OpenOrChoose}
}
