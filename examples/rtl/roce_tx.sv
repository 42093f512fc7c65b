// Sends a response to whoever sent the request: headers, payload, padding and ICRC.
module roce_tx
  import roce_pkg::*;
#(
    parameter logic [23:0] PEER_QPN = '0
) (
    input logic  clk,
    input logic  reset,
    input logic  icrc_skips_padding,

    input  logic        valid,
    output logic        done,
    input  response_t   response,
    input  logic [47:0] own_mac, peer_mac,
    input  logic [31:0] own_ip, peer_ip,
    output int          read_at,  // in the payload
    input  logic [7:0]  read_data,

    output logic [7:0] tdata,
    output logic       tlast,
    output logic       tvalid,
    input  logic       tready
);
  localparam int MAX_HEADER = BTH_END + 4 + 8;

  logic [8*MAX_HEADER-1:0] header;
  logic [31:0] crc;
  logic [1:0] pad;
  int at, payload_at, pad_at, icrc_at;

  function automatic ipv4_t with_checksum(ipv4_t ip);
    logic [19:0] sum = 0;
    for (int i = 0; i < 10; i++) sum += 20'(ip[16*i+:16]);
    sum = 20'(sum[15:0]) + 20'(sum[19:16]);
    ip.checksum = ~(sum[15:0] + 16'(sum[16]));
    return ip;
  endfunction

  assign pad = 2'(-response.payload);
  // Every response but a Middle has an AETH.
  assign payload_at = BTH_END + (response.opcode == RESPONSE_MIDDLE ? 0 : response.opcode == ATOMIC_ACK ? 12 : 4);
  assign pad_at = payload_at + response.payload;
  assign icrc_at = pad_at + int'(pad);
  assign read_at = at - payload_at;

  always_comb begin
    ethernet_t ethernet;
    ipv4_t ip;
    udp_t udp;
    bth_t bth;
    ethernet = '{dst: peer_mac, src: own_mac, ethertype: 16'h0800};
    ip = '{
        version_ihl: 8'h45, length: 16'(icrc_at + ICRC_BYTES - IP_AT), fragment: 16'h4000,  // Don't Fragment
        ttl: 64, protocol: 17, src: own_ip, dst: peer_ip, default: 0
    };
    udp = '{src_port: 16'hc000, dst_port: ROCE_PORT, length: 16'(icrc_at + ICRC_BYTES - UDP_AT), checksum: 0};
    bth = '{opcode: response.opcode, migreq: 1, pad: pad, pkey: 16'hffff, dest_qp: PEER_QPN, psn: response.psn, default: 0};
    header = {ethernet, with_checksum(ip), udp, bth, response.syndrome, response.msn, response.original};
  end

  always_comb begin
    if (at < payload_at) tdata = header[8*(MAX_HEADER-1-at)+:8];
    else if (at < pad_at) tdata = read_data;
    else if (at < icrc_at) tdata = 0;
    else tdata = ~crc[8*(at-icrc_at)+:8];
  end

  assign tvalid = valid;
  assign tlast = at == icrc_at + ICRC_BYTES - 1;
  assign done = tvalid && tready && tlast;

  always_ff @(posedge clk) begin
    if (reset || done) begin
      at <= 0;
    end else if (tvalid && tready) begin
      if (at < (icrc_skips_padding ? pad_at : icrc_at)) crc <= icrc_step(crc, at, tdata);
      at <= at + 1;
    end
  end
endmodule
