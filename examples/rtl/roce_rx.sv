// Stores a frame, and offers it once its outer headers and its ICRC have proved right.
module roce_rx
  import roce_pkg::*;
#(
    parameter logic [47:0] MAC = '0,
    parameter logic [31:0] IP  = '0
) (
    input logic clk,
    input logic reset,

    input  logic [7:0] tdata,
    input  logic       tlast,
    input  logic       tvalid,
    output logic       tready,

    output logic       valid,
    input  logic       done,
    output request_t   request,
    output int         after_bth,  // bytes between the BTH and the ICRC
    input  int         read_at,    // counted from the end of the BTH
    output logic [7:0] read_data
);
  localparam int CAPACITY = 8192, HEADER_BYTES = $bits(request_t) / 8;

  logic [7:0] frame[CAPACITY];
  logic [31:0] crc;
  logic stored;
  int at, ip_end;

  assign tready = !stored;
  assign ip_end = IP_AT + int'(request.ip.length);
  assign after_bth = ip_end - BTH_END - ICRC_BYTES;
  assign read_data = frame[BTH_END+read_at];
  assign valid = stored && at >= ip_end && at <= CAPACITY && after_bth >= 0 && crc == ICRC_RESIDUE
      && request.ethernet.dst == MAC && request.ethernet.ethertype == 16'h0800
      && request.ip.version_ihl == 8'h45 && request.ip.protocol == 17 && request.ip.dst == IP
      && (request.ip.fragment & 16'hbfff) == 0 && checksum_is_right(request.ip)
      && request.udp.dst_port == ROCE_PORT && int'(request.udp.length) == ip_end - UDP_AT;

  function automatic logic checksum_is_right(ipv4_t header);
    logic [19:0] sum = 0;
    for (int i = 0; i < 10; i++) sum += 20'(header[16*i+:16]);
    return sum[15:0] + 16'(sum[19:16]) == 16'hffff;
  endfunction

  always_ff @(posedge clk) begin
    if (reset || stored && (done || !valid)) begin
      stored <= 0;
      at <= 0;
    end else if (tvalid && tready) begin
      if (at < CAPACITY) frame[at] <= tdata;
      if (at < HEADER_BYTES) request[8*(HEADER_BYTES-1-at)+:8] <= tdata;
      // Ethernet pads a short frame, and that is no part of the packet.
      if (at < UDP_AT || at < ip_end) crc <= icrc_step(crc, at, tdata);
      at <= at + 1;
      stored <= tlast;
    end
  end
endmodule
