package rxe

import (
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/internal/transport/errs"
)

// attach gives settings its link, and its clock if that is not the host's.
func (d *Device) attach(cfg *Config, settings *engine.Config) (err error) {
	network := bridge.NetworkOf(cfg)
	if network.Simulation != nil || !stream.Named(string(cfg.Link)) {
		settings.Simulation = network.Simulation
		settings.Concurrent = network.Concurrent
		settings.FastRecovery = cfg.isFast(network.Simulation != nil && !network.Concurrent)
		settings.Link, err = network.Attach(cfg.forLink(settings.FastRecovery))
		return err
	}
	spec, err := stream.Parse(string(cfg.Link))
	if err != nil {
		return errs.Invalidf("%v", err)
	}
	if spec.Reset {
		return errs.Invalidf("the link's option reset is for the conformance tester; leave it out")
	}
	settings.FastRecovery = cfg.isFast(spec.Clock)
	l, err := stream.Open(spec, cfg.forLink(settings.FastRecovery))
	if err != nil {
		return err
	}
	settings.Link = l
	if spec.Clock {
		settings.Simulation = l.Simulation(func() { d.engine.Deliver() })
	}
	return nil
}
