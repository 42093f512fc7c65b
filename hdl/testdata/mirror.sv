// Sends back all that it is sent, over a wide stream that stalls.
module mirror;
  timeunit 1ns; timeprecision 1ps;

  logic clk;
  initial clk = 0;
  always #2 clk <= !clk;

  logic [63:0] data;
  logic [7:0] keep;
  logic [23:0] unused_psn;
  logic [2:0] cycle = 0;
  logic last, valid, ready, moving, unused_reset, closed;
  assign moving = cycle > 2;

  gorxe_stream gorxe (
      .clk, .reset(unused_reset), .reset_psn(unused_psn), .closed,
      .m_axis_tdata(data), .m_axis_tkeep(keep), .m_axis_tlast(last), .m_axis_tvalid(valid), .m_axis_tready(ready && moving),
      .s_axis_tdata(data), .s_axis_tkeep(keep), .s_axis_tlast(last), .s_axis_tvalid(valid && moving), .s_axis_tready(ready)
  );

  always @(posedge clk) begin
    cycle <= cycle + 1;
    if (closed) $finish;
  end

  // With +vectors=DIR, first hold the files of `gorxe vectors` to the example's own ICRC.
  `include "vectors.vh"
  logic [8:0] frames[FRAME_WORDS], masked[MASKED_WORDS];
  logic [32:0] icrcs[VECTORS];

  initial begin
    string dir;
    logic [31:0] crc;
    int at, f = 0, m = 0;
    if ($value$plusargs("vectors=%s", dir)) begin
      $readmemh({dir, "/frames.hex"}, frames);
      $readmemh({dir, "/masked.hex"}, masked);
      $readmemh({dir, "/icrcs.hex"}, icrcs);
      foreach (icrcs[v]) begin
        crc = '1;
        at = 0;
        do begin
          crc = roce_pkg::crc32(crc, masked[m][7:0]);
          m++;
        end while (!masked[m-1][8]);
        if (~crc != icrcs[v][31:0]) $fatal(1, "vector %0d: the masked bytes have another CRC", v);
        do begin
          crc = roce_pkg::icrc_step(crc, at, frames[f+at][7:0]);
          at++;
        end while (!frames[f+at-1][8]);
        f += at;
        if ((crc == roce_pkg::ICRC_RESIDUE) != icrcs[v][32]) $fatal(1, "vector %0d: the frame is not as valid as it says", v);
      end
      $display("%0d vectors agree, with %0d words left", VECTORS, FRAME_WORDS - f + MASKED_WORDS - m);
    end
  end
endmodule
