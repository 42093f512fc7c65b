// The wire formats of RoCEv2 over IPv4. Packed structs put their first field first on the wire.
package roce_pkg;
  typedef logic [23:0] psn_t;

  typedef enum logic [7:0] {
    WRITE_FIRST     = 8'h06,
    WRITE_MIDDLE    = 8'h07,
    WRITE_LAST      = 8'h08,
    WRITE_ONLY      = 8'h0a,
    READ_REQUEST    = 8'h0c,
    RESPONSE_FIRST  = 8'h0d,
    RESPONSE_MIDDLE = 8'h0e,
    RESPONSE_LAST   = 8'h0f,
    RESPONSE_ONLY   = 8'h10,
    ACKNOWLEDGE     = 8'h11,
    ATOMIC_ACK      = 8'h12,
    COMPARE_SWAP    = 8'h13,
    FETCH_ADD       = 8'h14
  } opcode_e;

  typedef enum logic [7:0] {
    ACK                 = 8'h1f,  // with no credit count
    NAK_SEQUENCE        = 8'h60,
    NAK_INVALID_REQUEST = 8'h61,
    NAK_REMOTE_ACCESS   = 8'h62
  } syndrome_e;

  typedef struct packed {
    logic [47:0] dst, src;
    logic [15:0] ethertype;
  } ethernet_t;

  typedef struct packed {
    logic [7:0]  version_ihl, tos;
    logic [15:0] length, id, fragment;
    logic [7:0]  ttl, protocol;
    logic [15:0] checksum;
    logic [31:0] src, dst;
  } ipv4_t;

  typedef struct packed {logic [15:0] src_port, dst_port, length, checksum;} udp_t;

  typedef struct packed {
    opcode_e     opcode;
    logic        solicited, migreq;
    logic [1:0]  pad;
    logic [3:0]  version;
    logic [15:0] pkey;
    logic [7:0]  congestion;
    logic [23:0] dest_qp;
    logic        ack_request;
    logic [6:0]  reserved;
    psn_t        psn;
  } bth_t;

  // The longest headers of a request. A RETH is the address, the key and the top half of swap_add.
  typedef struct packed {
    ethernet_t   ethernet;
    ipv4_t       ip;
    udp_t        udp;
    bth_t        bth;
    logic [63:0] address;
    logic [31:0] rkey;
    logic [63:0] swap_add, compare;
  } request_t;

  // What the responder chooses of a response.
  typedef struct packed {
    opcode_e     opcode;
    psn_t        psn;
    syndrome_e   syndrome;
    logic [23:0] msn;
    logic [63:0] original;  // of an atomic
    int          payload;   // bytes
  } response_t;

  localparam logic [15:0] ROCE_PORT = 4791;
  localparam int IP_AT = 14, UDP_AT = 34, BTH_AT = 42, BTH_END = 54, ICRC_BYTES = 4;

  // The ICRC is Ethernet's CRC-32, least significant bit first.
  function automatic logic [31:0] crc32(logic [31:0] crc, logic [7:0] data);
    crc ^= 32'(data);
    for (int i = 0; i < 8; i++) crc = crc >> 1 ^ (crc[0] ? 32'hedb88320 : 0);
    return crc;
  endfunction

  // The CRC's state after the eight bytes of ones that stand for InfiniBand's local route header.
  // It is also the state after any packet and its own right ICRC.
  localparam logic [31:0] ICRC_START = 32'hdebb20e3, ICRC_RESIDUE = 32'hdebb20e3;

  // Takes byte number `at` of a frame. Fields that change on the way count as all ones.
  function automatic logic [31:0] icrc_step(logic [31:0] crc, int at, logic [7:0] data);
    if (at < IP_AT) return ICRC_START;
    case (at)
      IP_AT + 1, IP_AT + 8, IP_AT + 10, IP_AT + 11,  // TOS, TTL and the header checksum
      UDP_AT + 6, UDP_AT + 7,  // the UDP checksum
      BTH_AT + 4:  // FECN, BECN and six reserved bits
      return crc32(crc, 8'hff);
      default: return crc32(crc, data);
    endcase
  endfunction

  // Mistakes to plant, to see the suite find them.
  typedef struct packed {
    logic icrc_skips_padding;
    logic naks_every_packet;
    logic repeats_duplicates;
    logic psn_does_not_wrap;
    logic checks_start_only;
    // These need a rare length, address or order, so only a random run finds them.
    logic slips_at_4k;
    logic miscounts_read;
    logic replay_moves_write;
    logic nak_forgets_atomic;
    logic atomic_tears_at_line;
  } bugs_t;
endpackage
