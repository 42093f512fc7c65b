// gorxe as a pair of AXI-Streams, for `gorxe ... --link stream:PATH`. Compile it with gorxe_stream.c.
//
// A packet on either stream is one Ethernet frame with no FCS, or with the link's option bth,
// one RoCEv2 packet from its BTH on. Its first byte is in tdata[7:0].
// With the option clock, gorxe's time is $time.
module gorxe_stream #(
    parameter int    DATA_BYTES   = 8,
    parameter string SOCKET       = "gorxe.sock",  // PATH or HOST:PORT; +gorxe=... overrides it
    parameter int    RESET_CYCLES = 16
) (
    input logic clk,

    // From gorxe to the design.
    output logic [8*DATA_BYTES-1:0] m_axis_tdata,
    output logic [  DATA_BYTES-1:0] m_axis_tkeep,
    output logic                    m_axis_tlast,
    output logic                    m_axis_tvalid,
    input  logic                    m_axis_tready,

    // From the design to gorxe.
    input  logic [8*DATA_BYTES-1:0] s_axis_tdata,
    input  logic [  DATA_BYTES-1:0] s_axis_tkeep,
    input  logic                    s_axis_tlast,
    input  logic                    s_axis_tvalid,
    output logic                    s_axis_tready,

    // High at the start, and whenever the tester asks for it with the option reset.
    // The design should then expect reset_psn, which is 0 until it is first asked.
    output logic        reset,
    output logic [23:0] reset_psn,
    // gorxe has gone, and the design has been given all that it sent.
    output logic        closed
);
  timeunit 1ns; timeprecision 1ps;

  import "DPI-C" function chandle gorxe_connect(input string address);
  import "DPI-C" function int gorxe_put(input chandle handle, input byte data);
  import "DPI-C" function void gorxe_end_frame(input chandle handle);
  import "DPI-C" function int gorxe_tick(input chandle handle, input longint unsigned now_ns);
  import "DPI-C" function int gorxe_get(input chandle handle);
  import "DPI-C" function int gorxe_closed(input chandle handle);

  chandle link;
  int reset_left;

  assign reset = reset_left > 0;
  assign s_axis_tready = !reset;

  initial begin
    string address;
    if (!$value$plusargs("gorxe=%s", address)) address = SOCKET;
    {m_axis_tdata, m_axis_tkeep, m_axis_tlast, m_axis_tvalid, reset_psn, closed} = '0;
    reset_left = RESET_CYCLES;
    link = gorxe_connect(address);
    if (link == null) $fatal(1, "start gorxe with --link stream:%s", address);
  end

  task automatic take_beat();
    for (int i = 0; i < DATA_BYTES; i++) begin
      if (s_axis_tkeep[i]) begin
        if (gorxe_put(link, s_axis_tdata[8*i+:8]) == 0) $fatal(1, "a frame of 64 KiB has had no tlast");
      end
    end
    if (s_axis_tlast) gorxe_end_frame(link);
  endtask

  task automatic give_beat();
    logic [8*DATA_BYTES-1:0] data = '0;
    logic [DATA_BYTES-1:0] keep = '0;
    logic last = 0;
    for (int i = 0; i < DATA_BYTES && !last; i++) begin
      int got = gorxe_get(link);
      if (got < 0) break;
      {last, data[8*i+:8]} = got[8:0];
      keep[i] = 1;
    end
    {m_axis_tdata, m_axis_tkeep, m_axis_tlast, m_axis_tvalid} <= {data, keep, last, keep[0]};
  endtask

  always @(posedge clk) begin
    int psn;
    if (s_axis_tvalid && s_axis_tready) take_beat();
    psn = gorxe_tick(link, $time);
    if (psn >= 0) begin
      reset_left <= RESET_CYCLES;
      reset_psn <= psn[23:0];
      m_axis_tvalid <= 0;
    end else if (reset) begin
      reset_left <= reset_left - 1;
    end else if (!m_axis_tvalid || m_axis_tready) begin
      closed <= gorxe_closed(link) != 0;
      give_beat();
    end
  end
endmodule
