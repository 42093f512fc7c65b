//go:build linux && (amd64 || arm64)

package nldev

// client is RDMA_NL_NLDEV, in its place in a message's type. The command is below it.
const client = 5 << 10

// Commands, from <rdma/rdma_netlink.h>.
const (
	cmdDevice           = 1
	cmdSetDevice        = 2
	cmdNewLink          = 3
	cmdDeleteLink       = 4
	cmdPort             = 5
	cmdSystem           = 6
	cmdSetSystem        = 7
	cmdSummary          = 9
	cmdQP               = 10
	cmdCMID             = 11
	cmdCQ               = 12
	cmdMR               = 13
	cmdPD               = 14
	cmdCharDevice       = 15
	cmdSetStatistics    = 16
	cmdStatistics       = 17
	cmdDeleteStatistics = 18
	cmdContext          = 22
	cmdSRQ              = 23
	cmdStatisticsStatus = 24
	cmdNewDevice        = 26
	cmdDeleteDevice     = 27
)

// Attributes, from the same.
const (
	attrDevice          = 1
	attrName            = 2
	attrPort            = 3
	attrCapabilities    = 4
	attrNodeGUID        = 6
	attrSystemGUID      = 7
	attrPortState       = 12
	attrPhysicalState   = 13
	attrNodeType        = 14
	attrSummary         = 15
	attrSummaryEntry    = 16
	attrSummaryName     = 17
	attrSummaryCount    = 18
	attrQPs             = 19
	attrLocalQPN        = 21
	attrRemoteQPN       = 22
	attrRecvPSN         = 23
	attrSendPSN         = 24
	attrMigrationState  = 25
	attrType            = 26
	attrState           = 27
	attrPID             = 28
	attrCMIDs           = 30
	attrPortSpace       = 32
	attrSource          = 33
	attrDestination     = 34
	attrCQs             = 35
	attrCQEntries       = 37
	attrUsers           = 38
	attrMRs             = 40
	attrMRLength        = 45
	attrPDs             = 46
	attrInterfaceIndex  = 50
	attrInterfaceName   = 51
	attrPDNumber        = 60
	attrCQNumber        = 61
	attrMRNumber        = 62
	attrCMIDNumber      = 63
	attrContextNumber   = 64
	attrNamespaceMode   = 66
	attrProtocol        = 67
	attrCharType        = 69
	attrCharName        = 70
	attrCharABI         = 71
	attrCharNumber      = 72
	attrDriverID        = 73
	attrStatisticsMode  = 74
	attrStatisticsOf    = 75
	attrCounters        = 80
	attrCounter         = 81
	attrCounterName     = 82
	attrCounterValue    = 83
	attrModeration      = 84
	attrContexts        = 86
	attrSRQs            = 88
	attrSRQNumber       = 90
	attrCopyOnFork      = 93
	attrCounterIndex    = 94
	attrPrivilegedQKeys = 96
)

// numeric lists the attributes of a request that must hold 32 bits.
var numeric = []uint16{
	attrDevice, attrPort, attrLocalQPN, attrPDNumber, attrCQNumber, attrMRNumber, attrCMIDNumber, attrContextNumber, attrSRQNumber,
	attrStatisticsMode, attrStatisticsOf,
}
