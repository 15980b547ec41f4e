using System;
using System.Globalization;
using System.Linq;

namespace Tidings
{
    /// <summary>
    /// The life of a client's connections: backoff, admission, heartbeats and moves. Each frame of the
    /// game, receive what is waiting, then tick, then transmit.
    /// </summary>
    sealed class Session
    {
        // A connection that lasts this long resets the backoff. One that is admitted and at once
        // dropped does not, or it would return at full speed for ever.
        static readonly TimeSpan Stable = TimeSpan.FromSeconds(5);

        // How long posts under way may delay a move to another proxy.
        static readonly TimeSpan MoveGrace = TimeSpan.FromSeconds(2);

        // For a server that names no heartbeat.
        const long DefaultHeartbeatMs = 25000;

        readonly Func<ClientOptions, ISocket> dial;
        readonly ClientOptions options;
        readonly ClientEvents events;
        readonly Credential credential;
        readonly Backoff backoff;
        Phase phase;
        ISocket socket;
        TidingsException down;

        // When the backoff or the attempt ends; on an open connection, when silence is too long.
        TimeSpan deadline;

        TimeSpan heartbeat, admittedAt;
        Probe probe;

        // Set once the server has asked for a move.
        TimeSpan? leaveBy;

        // Never reset, so that a reply from an earlier connection matches nothing.
        int lastId;

        public Session(Func<ClientOptions, ISocket> dial, Tokens tokens, ClientOptions options, ClientEvents events)
        {
            this.dial = dial;
            this.options = options;
            this.events = events;
            credential = new Credential(tokens, options);
            backoff = new Backoff(options);
            Topics = new Topics(options, events);
            Calls = new Calls(options);
        }

        enum Phase { BackingOff, Dialling, Connecting, Open }

        enum Probe { None, Due, Sent }

        public Topics Topics { get; }
        public Calls Calls { get; }
        public string Player { get; private set; }

        /// <summary>Why it has stopped for good, if it has.</summary>
        public TidingsException Over { get; private set; }

        public int FramesWaiting => socket?.FramesWaiting ?? 0;

        public static string Frame(int id, string command, object request) =>
            "{\"id\":" + id.ToString(CultureInfo.InvariantCulture) + ",\"" + command + "\":" + request + "}";

        /// <summary>False if none is waiting.</summary>
        public bool ReceiveFrame(TimeSpan now)
        {
            Json frame = socket?.Receive();
            if (frame == null) return false;
            int id = (int)(frame["id"].Number ?? 0);
            string kind = frame.FirstOrDefault(field => field.Key != "id").Key;
            if (kind == "error" && (id == 0 || phase != Phase.Open)) TurnedAway(TidingsException.Read(frame[kind]), now);
            else if (phase == Phase.Open) ReceiveOpen(id, kind, frame[kind], now);
            else if (kind == "connected") Admitted(id, frame[kind], now);
            else if (kind == "reconnect") Lost(Moving(), now);
            return true;
        }

        public void Tick(TimeSpan now)
        {
            if (Over != null) return;
            Calls.Expire(now, down);
            Topics.Tick(now);
            if (socket?.Failure != null) Lost(socket.Failure, now);
            else if (phase == Phase.Open) TickOpen(now);
            else if (now < deadline) return;
            else if (phase == Phase.BackingOff) Attempt(now);
            else Lost(TidingsException.Unavailable("the server did not admit the client in time"), now);
        }

        public void Transmit()
        {
            while (socket != null && socket.HasRoom)
            {
                int id = lastId % int.MaxValue + 1;
                string frame = NextFrame(id);
                if (frame == null) return;
                lastId = id;
                socket.Send(frame);
            }
        }

        public void End(TidingsException reason)
        {
            if (Over != null) return;
            Over = reason;
            HangUp();
            Calls.FailAll(reason);
            Topics.FailAll(reason);
        }

        static TidingsException Moving() => TidingsException.Unavailable("the server asked the client to move");

        void Attempt(TimeSpan now)
        {
            TidingsException error = credential.IsUsable(now) ? null : credential.Fetch(now);
            if (error != null && error.MayPass) Lost(error, now);
            else if (error != null) Fail(error);
            else if (Over == null && credential.IsUsable(now))
            {
                socket = dial(options);
                phase = Phase.Dialling;
                deadline = now + options.ConnectTimeout;
            }
        }

        string NextFrame(int id)
        {
            if (phase == Phase.Dialling)
            {
                phase = Phase.Connecting;
                string mode = options.Bare ? "BARE" : Topics.PlanResume() ? "DEFERRED" : "AUTOMATIC";
                return Frame(id, "connect", new Json { { "token", credential.Present(id) }, { "mode", mode }, { "device", options.Device } });
            }
            if (phase != Phase.Open || leaveBy != null) return null;
            if (probe == Probe.Due)
            {
                probe = Probe.Sent;
                return Frame(id, "ping", new Json());
            }
            string token = credential.Renewal(id);
            return token != null ? Frame(id, "renew", new Json { { "token", token } }) : Topics.NextFrame(id) ?? Calls.NextFrame(id);
        }

        void Admitted(int id, Json reply, TimeSpan now)
        {
            phase = Phase.Open;
            down = null;
            admittedAt = now;
            heartbeat = TimeSpan.FromMilliseconds(reply["heartbeatMs"].Number ?? DefaultHeartbeatMs);
            Heard(now);
            credential.Accepted(id, reply, now);
            Player = reply["player"].Text;
            events.OnConnected(Player);
        }

        void ReceiveOpen(int id, string kind, Json body, TimeSpan now)
        {
            if (kind == "error")
            {
                var error = TidingsException.Read(body);
                Topics.Refused(id, error, now);
                credential.RenewalRefused(id, now);
                Calls.Refused(id, error);
            }
            else if (kind == "renewed") credential.Accepted(id, body, now);
            else if (kind == "reconnect") leaveBy = leaveBy ?? now + MoveGrace;
            else
            {
                Topics.Receive(id, kind, body, now);
                if (id != 0) Calls.Answered(id, body);
            }
        }

        void TickOpen(TimeSpan now)
        {
            // Any bytes show life: a large snapshot may take longer than a heartbeat to arrive.
            if (socket.TakeHeard()) Heard(now);
            if (leaveBy != null && (leaveBy <= now || !Calls.AwaitsPost)) Lost(Moving(), now);
            else if (deadline <= now && probe != Probe.None) Lost(TidingsException.Unavailable("the server stopped answering"), now);
            else if (deadline <= now)
            {
                probe = Probe.Due;
                deadline = now + heartbeat;
            }
            // A failure is tried again after a backoff, while the old token lasts.
            else if (credential.IsDue(now)) credential.Fetch(now);
        }

        void Heard(TimeSpan now)
        {
            deadline = now + heartbeat;
            probe = Probe.None;
        }

        void TurnedAway(TidingsException error, TimeSpan now)
        {
            bool blamesToken = error.Code == ErrorCode.TokenExpired || error.Code == ErrorCode.Unauthenticated
                || error.Code == ErrorCode.PermissionDenied || (!error.IsRetryable && phase != Phase.Open);
            // While dialling, no token has been shown: the game paused for too long to send it.
            if (blamesToken && phase != Phase.Dialling && !credential.ReplaceRefused()) Fail(error);
            else Lost(error, now);
        }

        void Lost(TidingsException reason, TimeSpan now)
        {
            if (phase == Phase.Open && now >= admittedAt + Stable) backoff.Reset();
            // The server has already spread its requests to move over time.
            bool atOnce = leaveBy != null && backoff.IsReset;
            TimeSpan delay = backoff.NextDelay();
            deadline = atOnce ? now : now + delay;
            down = reason;
            HangUp();
            Calls.ConnectionLost(reason);
            events.OnDisconnected(reason);
            Topics.ConnectionLost();
        }

        void Fail(TidingsException reason)
        {
            End(reason);
            events.OnFailed(reason);
        }

        void HangUp()
        {
            socket?.Dispose();
            socket = null;
            leaveBy = null;
            phase = Phase.BackingOff;
        }
    }
}
