// The responder, wired to gorxe. +bug=NAME plants one of the mistakes of roce_pkg::bugs_t.
module bench;
  timeunit 1ns; timeprecision 1ps;

  logic clk;
  initial clk = 0;
  always #2 clk <= !clk;  // 250 MHz

  logic [7:0] request_data, response_data;
  logic request_last, request_valid, request_ready, response_last, response_valid, response_ready;
  logic unused_keep, reset, closed;
  roce_pkg::psn_t first_psn;
  roce_pkg::bugs_t bugs;

  gorxe_stream #(.DATA_BYTES(1)) gorxe (
      .clk, .reset, .reset_psn(first_psn), .closed,
      .m_axis_tdata(request_data), .m_axis_tkeep(unused_keep), .m_axis_tlast(request_last),
      .m_axis_tvalid(request_valid), .m_axis_tready(request_ready),
      .s_axis_tdata(response_data), .s_axis_tkeep(1'b1), .s_axis_tlast(response_last),
      .s_axis_tvalid(response_valid), .s_axis_tready(response_ready)
  );

  responder dut (
      .clk, .reset, .first_psn, .bugs,
      .s_axis_tdata(request_data), .s_axis_tlast(request_last),
      .s_axis_tvalid(request_valid), .s_axis_tready(request_ready),
      .m_axis_tdata(response_data), .m_axis_tlast(response_last),
      .m_axis_tvalid(response_valid), .m_axis_tready(response_ready)
  );

  initial begin
    string bug;
    bugs = '0;
    if ($value$plusargs("bug=%s", bug)) begin
      bugs.icrc_skips_padding = bug == "icrc_skips_padding";
      bugs.naks_every_packet = bug == "naks_every_packet";
      bugs.repeats_duplicates = bug == "repeats_duplicates";
      bugs.psn_does_not_wrap = bug == "psn_does_not_wrap";
      bugs.checks_start_only = bug == "checks_start_only";
      bugs.slips_at_4k = bug == "slips_at_4k";
      bugs.miscounts_read = bug == "miscounts_read";
      bugs.replay_moves_write = bug == "replay_moves_write";
      bugs.nak_forgets_atomic = bug == "nak_forgets_atomic";
      bugs.atomic_tears_at_line = bug == "atomic_tears_at_line";
      if (bugs == '0) $fatal(1, "there is no bug %s; bugs_t in roce_pkg.sv lists them", bug);
    end
  end

  always @(posedge clk) if (closed) $finish;
endmodule
