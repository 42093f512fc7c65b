// Package protection defines the protection domain.
package protection

// A Domain groups queue pairs with the memory that they may use. What matters
// is its identity: a key works only on a queue pair of the same Domain.
type Domain struct {
	Users int // queue pairs, shared receive queues, regions and windows
	Freed bool
}
