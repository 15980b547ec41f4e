using System;
using System.Collections.Generic;
using System.Threading.Tasks;

namespace Tidings.Tests
{
    /// <summary>A client with the test as its server and its clock. Frames are written with ' for ".</summary>
    sealed class Rig : ISocket
    {
        readonly Queue<Json> inbox = new Queue<Json>();
        readonly List<string> sent = new List<string>(), events = new List<string>();
        TimeSpan now;
        int tokens;

        /// <summary>It is connected, and the next command's id is 2.</summary>
        public Rig(ClientOptions options = null)
        {
            Client = new TidingsClient(Dial, () => now, Tokens.From(() => Task.FromResult("token" + ++tokens)), options ?? new ClientOptions());
            Pass(0);
            Admit(1);
            sent.Clear();
            Client.On.Disconnected += reason => events.Add("disconnected");
            Client.On.Loaded += copy => events.Add("loaded");
            Client.On.Changed += changes => events.Add("changed");
            Client.On.Stale += topic => events.Add("stale");
            Client.On.Fresh += topic => events.Add("fresh");
            Client.On.Ended += (topic, reason) => events.Add("ended");
        }

        public TidingsClient Client { get; }
        public int FramesWaiting => inbox.Count;
        public bool HasRoom => true;
        public TidingsException Failure { get; private set; }

        /// <summary>The server follows topic t, whose snapshot has seq 1 and version v1.</summary>
        public static Rig Following()
        {
            var rig = new Rig();
            rig.Give("{'following':{'topic':'t'}}", "{'snapshot':{'topic':'t','seq':'1','version':'v1'}}");
            Check.Equal("loaded", rig.Events());
            return rig;
        }

        public void Admit(int id) => Give("{'id':" + id + ",'connected':{'player':'ann','expiresInMs':1000000,'heartbeatMs':5000000}}");

        public void Give(params string[] frames)
        {
            foreach (string frame in frames) inbox.Enqueue(JsonReader.Parse(frame.Replace('\'', '"')));
            Client.Update();
        }

        public void Pass(double seconds)
        {
            now += TimeSpan.FromSeconds(seconds);
            Client.Update();
        }

        public void Cut()
        {
            Failure = TidingsException.Unavailable("cut");
            Client.Update();
        }

        public string Sent() => Take(sent).Replace('"', '\'');

        public string Events() => Take(events);

        public Json Receive() => inbox.Count > 0 ? inbox.Dequeue() : null;

        public void Send(string frame) => sent.Add(frame);

        public bool TakeHeard() => false;

        public void Dispose() => inbox.Clear();

        static string Take(List<string> items)
        {
            string all = string.Join(" ", items);
            items.Clear();
            return all;
        }

        Rig Dial(ClientOptions options)
        {
            Failure = null;
            return this;
        }
    }

    static class Check
    {
        public static void Equal<T>(T expected, T actual)
        {
            if (!Equals(expected, actual)) throw new InvalidOperationException($"expected {expected}, got {actual}");
        }

        public static void Throws<T>(Action action) where T : Exception
        {
            try
            {
                action();
            }
            catch (T)
            {
                return;
            }
            throw new InvalidOperationException("expected " + typeof(T).Name);
        }

        public static TidingsException Failure(Task task) => (TidingsException)task.Exception.InnerException;
    }
}
