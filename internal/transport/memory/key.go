package memory

import "github.com/gorxe/gorxe/packet"

// HasKey reports whether key is the one that the object now answers to.
func (o *Object) HasKey(key packet.Key) bool {
	g := o.grant.Load()
	return g != nil && g.key == key
}
