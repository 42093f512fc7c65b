package abi

// VerbsIoctl is the request number of RDMA_VERBS_IOCTL.
const VerbsIoctl = 0xc0181b01

// IoctlHeader is ib_uverbs_ioctl_hdr. NumAttrs IoctlAttrs follow it.
type IoctlHeader struct {
	Length   uint16
	Object   uint16
	Method   uint16
	NumAttrs uint16
	_        uint64
	DriverID uint32
	_        uint32
}

// IoctlAttr is ib_uverbs_attr. Data is a pointer, except that an input of up
// to eight bytes is held in Data itself.
type IoctlAttr struct {
	ID    uint16
	Len   uint16
	Flags uint16
	_     uint16
	Data  uint64
}

// The INVOKE_WRITE method of the device object wraps a classic command.
const (
	ObjectDevice      = 0
	MethodInvokeWrite = 0
)

// Attributes of INVOKE_WRITE.
const (
	AttrCoreIn    = 0
	AttrCoreOut   = 1
	AttrCommand   = 2
	AttrDriverIn  = 0x1000
	AttrDriverOut = 0x1001
)

// AttrMandatory flags an attribute that may not be ignored.
const AttrMandatory = 1

// The ADVISE_MR method of the region object, its attributes, and their values.
const (
	ObjectMR     = 7
	MethodAdvise = 2

	AttrAdvisePD     = 0
	AttrAdvice       = 1
	AttrAdviseFlags  = 2
	AttrAdviseRanges = 3

	AdviceWrite   = 1
	AdviceNoFault = 2
	AdviseWait    = 1
)

// SGE is ib_uverbs_sge.
type SGE struct {
	Addr         uint64
	Length, LKey uint32
}
