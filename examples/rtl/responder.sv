// A RoCEv2 responder with one RC queue pair and one memory region: WRITE, READ and the two atomics.
// It is written to be read, so it moves a byte in a cycle and works on one packet at a time. It has no ARP.
module responder
  import roce_pkg::*;
#(
    parameter logic [47:0] MAC      = 48'h02_00_00_00_00_02,
    parameter logic [31:0] IP       = {8'd192, 8'd0, 8'd2, 8'd2},
    parameter logic [23:0] QPN      = 24'h22,
    parameter logic [23:0] PEER_QPN = 24'h11,
    parameter logic [31:0] RKEY     = 32'h100,
    parameter logic [63:0] BASE     = 64'h1000,
    parameter int          LENGTH   = 16384,
    parameter int          MTU      = 1024
) (
    input logic  clk,
    input logic  reset,
    input psn_t  first_psn,
    input bugs_t bugs,

    input  logic [7:0] s_axis_tdata,
    input  logic       s_axis_tlast,
    input  logic       s_axis_tvalid,
    output logic       s_axis_tready,

    output logic [7:0] m_axis_tdata,
    output logic       m_axis_tlast,
    output logic       m_axis_tvalid,
    input  logic       m_axis_tready
);
  // A request goes from JUDGE through STORE or FETCH, if it moves data, and RESPOND to FINISH.
  enum {JUDGE, STORE, FETCH, RESPOND, FINISH} state;

  logic [7:0] memory[LENGTH];

  // The queue pair.
  psn_t expected;
  logic [23:0] msn;
  logic nak_sent, failed;
  int write_at, write_left;  // of the WRITE under way, if write_left is not 0
  logic atomic_saved;  // the last atomic's answer is kept for its duplicates
  psn_t atomic_psn;
  logic [63:0] atomic_original;

  // The request in hand.
  /* verilator lint_off UNUSEDSIGNAL */  // most of the outer headers are roce_rx's concern
  request_t request;
  /* verilator lint_on UNUSEDSIGNAL */
  response_t response;
  logic request_valid, response_done;
  logic [7:0] request_data;
  int after_bth, stored, read_at, read_left, response_at;

  opcode_e opcode;
  logic is_write, is_read, is_atomic, starts, ends, for_us, behind;
  int extension, payload, offset;
  logic [31:0] length;
  psn_t psn, distance;

  assign opcode = request.bth.opcode;
  assign psn = request.bth.psn;
  assign is_write = opcode inside {WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY};
  assign is_read = opcode == READ_REQUEST;
  assign is_atomic = opcode inside {COMPARE_SWAP, FETCH_ADD};
  assign starts = !(opcode inside {WRITE_MIDDLE, WRITE_LAST});
  assign ends = !(opcode inside {WRITE_FIRST, WRITE_MIDDLE});
  assign extension = is_atomic ? 28 : (is_write || is_read) && starts ? 16 : 0;
  assign payload = after_bth - extension - int'(request.bth.pad);
  assign length = is_atomic ? 8 : request.swap_add[63:32];
  assign offset = int'(request.address - BASE);
  assign distance = psn - expected;
  assign behind = bugs.psn_does_not_wrap ? psn < expected : distance[23];
  // Anything else is dropped in silence: other transports, responses, and what is cut short.
  assign for_us = request.bth.version == 0 && request.bth.dest_qp == QPN && request.bth.pkey[14:0] == '1
      && opcode[7:5] == 0 && !(opcode inside {[RESPONSE_FIRST : ATOMIC_ACK]}) && payload >= 0 && !failed;

  roce_rx #(.MAC(MAC), .IP(IP)) rx (
      .clk, .reset,
      .tdata(s_axis_tdata), .tlast(s_axis_tlast), .tvalid(s_axis_tvalid), .tready(s_axis_tready),
      .valid(request_valid), .done(state == FINISH), .request, .after_bth,
      .read_at(extension + stored), .read_data(request_data)
  );

  roce_tx #(.PEER_QPN(PEER_QPN)) tx (
      .clk, .reset, .icrc_skips_padding(bugs.icrc_skips_padding),
      .valid(state == RESPOND), .done(response_done), .response,
      .own_mac(MAC), .peer_mac(request.ethernet.src), .own_ip(IP), .peer_ip(request.ip.src),
      .read_at(response_at), .read_data(memory[read_at+response_at]),
      .tdata(m_axis_tdata), .tlast(m_axis_tlast), .tvalid(m_axis_tvalid), .tready(m_axis_tready)
  );

  function automatic logic well_formed();
    logic [31:0] due = starts ? length : write_left;
    if (starts != (write_left == 0)) return 0;
    if (is_write) return ends ? payload == due && payload <= MTU : payload == MTU && due > MTU;
    return payload == 0 && (is_read || is_atomic && request.address[2:0] == 0);
  endfunction

  // An empty request touches no memory, so its key and address may be anything.
  function automatic logic permitted();
    logic [64:0] reach = 65'(request.address) + (bugs.checks_start_only ? 1 : 65'(length));
    return length == 0 || request.rkey == RKEY && request.address >= BASE && reach <= 65'(BASE) + 65'(LENGTH);
  endfunction

  task automatic respond(opcode_e kind, psn_t with_psn, syndrome_e syndrome, logic [23:0] with_msn, logic [63:0] original = 0);
    response <= '{opcode: kind, psn: with_psn, syndrome: syndrome, msn: with_msn, original: original, payload: 0};
    state <= RESPOND;
  endtask

  task automatic refuse(syndrome_e syndrome);
    respond(ACKNOWLEDGE, psn, syndrome, msn);
    failed <= 1;
  endtask

  task automatic start_read();
    read_at <= offset;
    read_left <= length;
    response.psn <= psn;
    response.opcode <= RESPONSE_FIRST;
    state <= FETCH;
  endtask

  task automatic do_atomic();
    logic [63:0] word, result;
    for (int i = 0; i < 8; i++) word[8*i+:8] = memory[offset+i];
    if (opcode == FETCH_ADD) result = word + request.swap_add;
    else result = word == request.compare ? request.swap_add : word;
    if (bugs.atomic_tears_at_line && offset % 256 == 248) result[63:32] = word[63:32];
    for (int i = 0; i < 8; i++) memory[offset+i] <= result[8*i+:8];
    {atomic_saved, atomic_psn, atomic_original} <= {1'b1, psn, word};
    respond(ATOMIC_ACK, psn, ACK, msn + 1, word);
  endtask

  task automatic execute();
    nak_sent <= 0;
    // A READ takes a PSN for each packet of its response.
    expected <= expected + (is_read && length > 0 ? 24'((length - 1) / MTU + 1) : 1);
    if (bugs.miscounts_read && is_read && length > MTU && length % MTU == MTU - 1) expected <= expected + 24'(length / MTU + 2);
    if (ends) msn <= msn + 1;
    if (is_read) start_read();
    else if (is_atomic) do_atomic();
    else begin
      if (starts) write_at <= offset;
      write_left <= (starts ? length : write_left) - payload;
      state <= STORE;
    end
  endtask

  // A duplicate means that its answer was lost. Only a READ is safe to carry out again.
  task automatic answer_duplicate();
    if (is_read) begin
      if (permitted()) start_read();
      if (bugs.replay_moves_write) write_at <= offset;
    end else if (is_atomic) begin
      if (bugs.repeats_duplicates) do_atomic();
      else if (atomic_saved && psn == atomic_psn) respond(ATOMIC_ACK, psn, ACK, msn, atomic_original);
    end else if (request.bth.ack_request) begin
      respond(ACKNOWLEDGE, expected - 1, ACK, msn);
    end
  endtask

  task automatic judge();
    if (behind) answer_duplicate();
    else if (distance != 0) begin
      // One NAK is enough: each would make the requester go back again.
      if (!nak_sent || bugs.naks_every_packet) respond(ACKNOWLEDGE, expected, NAK_SEQUENCE, msn);
      nak_sent <= 1;
      if (bugs.nak_forgets_atomic) atomic_saved <= 0;
    end else if (!well_formed()) refuse(NAK_INVALID_REQUEST);
    else if (starts && !permitted()) refuse(NAK_REMOTE_ACCESS);
    else execute();
  endtask

  task automatic store_byte();
    if (stored < payload) begin
      if (!(bugs.slips_at_4k && write_at % 4096 == 0 && stored % 4 != 0)) memory[write_at] <= request_data;
      write_at <= write_at + 1;
      stored <= stored + 1;
    end else if (request.bth.ack_request) respond(ACKNOWLEDGE, psn, ACK, msn);
    else state <= FINISH;
  endtask

  // response.opcode comes in as First or Middle, and may turn out to be Only or Last.
  task automatic fetch_packet();
    opcode_e last = response.opcode == RESPONSE_FIRST ? RESPONSE_ONLY : RESPONSE_LAST;
    respond(read_left > MTU ? response.opcode : last, response.psn, ACK, msn);
    response.payload <= read_left > MTU ? MTU : read_left;
  endtask

  task automatic after_response();
    if (response.opcode inside {RESPONSE_FIRST, RESPONSE_MIDDLE}) begin
      read_at <= read_at + MTU;
      read_left <= read_left - MTU;
      response.psn <= response.psn + 1;
      response.opcode <= RESPONSE_MIDDLE;
      state <= FETCH;
    end else state <= FINISH;
  endtask

  // Not always_ff: newer versions of Verilator take the tasks above for a second driver of its variables.
  always @(posedge clk) begin
    if (reset) begin
      state <= JUDGE;
      expected <= first_psn;
      {msn, nak_sent, failed, write_left, atomic_saved} <= '0;
    end else begin
      unique case (state)
        JUDGE:
        if (request_valid) begin
          stored <= 0;
          state  <= FINISH;  // unless judge finds more to do
          if (for_us) judge();
        end
        STORE: store_byte();
        FETCH: fetch_packet();
        RESPOND: if (response_done) after_response();
        FINISH: state <= JUDGE;
      endcase
    end
  end
endmodule
