package link

// A Carrier is a Link on one of the host's interfaces, which may go down.
type Carrier interface {
	// WatchCarrier tells f whether the interface is up: once before it returns, and then at least
	// at each change, until stop has returned. Where the host does not tell, f is never called.
	WatchCarrier(f func(up bool)) (stop func())
}
