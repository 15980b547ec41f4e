using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Text;
using System.Threading;
using System.Threading.Tasks;

namespace Tidings.Tests
{
    /// <summary>The SDK's public API behind lines of JSON, in a game loop, for sdk/scenarios.</summary>
    sealed class Puppet : IDisposable
    {
        static readonly Encoding Utf8 = new UTF8Encoding(false);
        static readonly StreamWriter Output = new StreamWriter(Console.OpenStandardOutput(), Utf8) { AutoFlush = true };

        // The latest call's time in the SDK.
        static readonly Stopwatch CallTime = new Stopwatch();

        readonly Thread gameThread = Thread.CurrentThread;
        TidingsClient client;
        TaskCompletionSource<string> token;
        bool isTimed;

        public int Run()
        {
            var lines = new BlockingCollection<string>(1024);
            Task.Run(() =>
            {
                var input = new StreamReader(Console.OpenStandardInput(), Utf8);
                for (string line = input.ReadLine(); line != null; line = input.ReadLine()) lines.Add(line);
                lines.CompleteAdding();
            });
            while (!lines.IsCompleted)
            {
                // A timed call waits for no frame of the game. Only a short one is worth a busy wait.
                int pause = !isTimed || !CallTime.IsRunning ? 10 : CallTime.ElapsedMilliseconds < 3 ? 0 : 1;
                if (pause == 0) Thread.Yield();
                if (lines.TryTake(out string line, pause)) Answer(JsonReader.Parse(line));
                client?.Update();
            }
            return 0;
        }

        public void Dispose() => client?.Dispose();

        static async Task<object> Show<T>(Task<T> task, Func<T, object> show)
        {
            T result = await task;
            CallTime.Stop();
            return show(result);
        }

        static async Task<object> Done(Task task)
        {
            await task;
            return null;
        }

        static Write ReadWrite(Json json) => json["delete"].IsTrue
            ? Write.DeleteField(json["topic"].Text, json["key"].Text, json["field"].Text)
            : Write.Put(json["topic"].Text, json["key"].Text, json["field"].Text, json["value"].Text);

        static Requirement ReadRequirement(Json json) =>
            new Requirement(json["topic"].Text, json["key"].Text, json["field"].Text, json["ts"].Number ?? 0);

        static ReadRequest ReadQuery(Json args) => new ReadRequest
        {
            Topic = args["topic"].Text,
            Key = args["key"].Text,
            Prefix = args["prefix"].Text,
            Limit = (int)(args["limit"].Number ?? 0),
            Descending = args["descending"].IsTrue,
            StartAfter = args["startAfter"].Text,
            Cursor = args["cursor"].Text,
        };

        static GroupCommand ReadGroupCommand(Json args) => new GroupCommand
        {
            Action = args["action"].As<GroupAction>(),
            Group = args["group"].Text,
            Other = args["other"].Text,
            Name = args["name"].Text,
            Size = (int)(args["size"].Number ?? 0),
            Open = args["open"].IsTrue,
            Ready = args["ready"].IsTrue,
        };

        async void Answer(Json request)
        {
            var reply = new Json { { "id", (int)request["id"].Number } };
            CallTime.Restart();
            try
            {
                reply.Add("ok", await Call(request["call"].Text, request["args"]));
            }
            catch (TidingsException error)
            {
                reply.Add("error", new Json { { "code", error.Code }, { "message", error.Message }, { "maybeStored", error.MaybeStored } });
            }
            CallTime.Stop();
            reply.Add("micros", (int)(CallTime.Elapsed.TotalMilliseconds * 1000));
            Print(reply);
        }

        Task<object> Call(string call, Json args)
        {
            string topic = args["topic"].Text, room = args["room"].Text, cursor = args["cursor"].Text, id = args["id"].Text;
            int limit = (int)(args["limit"].Number ?? 0);
            switch (call)
            {
                case "connect": Connect(args); break;
                case "token": token.SetResult(args["token"].Text); break;
                case "close": Dispose(); break;
                case "unsubscribe": client.Unsubscribe(topic); break;
                case "count": Counter(args).Add(args["amount"].Number.Value); break;
                case "flush": return Done(Counter(args).Flush());
                case "subscribe": return Done(client.Subscribe(topic));
                case "post": return Done(client.Post(args["events"].Map(ReadWrite)));
                case "friend": return Done(client.Friend(args["action"].As<FriendAction>(), args["other"].Text));
                case "dismiss": return Done(client.Dismiss(args["keys"].Map(key => key.Text).ToArray()));
                case "account": return Show(client.Account(args["action"].As<AccountAction>()), Report.Of);
                case "team": return Show(client.Team(ReadGroupCommand(args)), Report.Of);
                case "room": return Show(client.Room(ReadGroupCommand(args)), Report.Of);
                case "history": return Show(client.History(room, args["before"].Text, limit), Report.Of);
                case "ranking": return Show(client.Ranking(args["board"].Text, limit, args["around"].Text, cursor), Report.Of);
                case "read": return Show(client.Read(ReadQuery(args)), Report.Of);
                case "readMany": return Show(client.ReadMany(args["reads"].Map(ReadQuery)), Report.Of);
                case "postWithId": return Done(client.PostWithId(args["events"].Map(ReadWrite), id));
                case "call": return Show(client.Call(args["name"].Text, args["body"].Text, id), Report.Of);
                case "transact": return Show(client.Transact(args["require"].Map(ReadRequirement), args["events"].Map(ReadWrite), id), Report.Of);
                case "chat":
                    var action = args["action"].As<ChatAction>();
                    var command = new ChatCommand { Action = action, Room = room, To = args["to"].Text, Key = args["key"].Text, Text = args["text"].Text };
                    return Show(client.Chat(command), Report.Of);
                default: return Task.FromResult(Report.Of(View(call, args)));
            }
            return Task.FromResult<object>(null);
        }

        object View(string view, Json args)
        {
            switch (view)
            {
                case "topic": return Describe(client.Topic(args["topic"].Text));
                case "friends": return client.Friends().ToDictionary(pair => pair.Key, pair => pair.Value.ToString().ToLowerInvariant());
                case "presence": return client.Presence(args["player"].Text);
                case "conversations": return client.Conversations();
                case "messages": return client.Messages(args["room"].Text);
                case "myTeam": return client.MyTeam();
                case "inbox": return client.Inbox();
                case "balances": return client.Balances();
                case "counters": return client.Counters();
                case "top": return client.Top(args["board"].Text);
                default: throw new TidingsException(ErrorCode.InvalidArgument, "the puppet cannot " + view);
            }
        }

        object Describe(TopicCopy copy)
        {
            if (copy == null) return null;
            var cells = copy.Keys.ToDictionary(key => key, key => copy.Fields(key).ToDictionary(cell => cell.Field, cell => cell.Value));
            return new { copy.Topic, cells, copy.WindowStart, fresh = client.IsFresh(copy.Topic) };
        }

        BatchedCounter Counter(Json args)
        {
            BatchedCounter counter = client.Counter(args["counter"].Text);
            counter.Interval = TimeSpan.FromMilliseconds(50);
            return counter;
        }

        void Connect(Json args)
        {
            string url = args["url"].Text, game = args["login"]["game"].Text;
            Tokens tokens = args["token"].Text != null ? Tokens.Fixed(args["token"].Text)
                : game != null ? new Device(url, game, args["login"]["deviceSecret"].Text).Tokens
                : Tokens.From(AskForToken);
            client = new TidingsClient(url, tokens, new ClientOptions
            {
                Bare = args["bare"].IsTrue,
                Device = args["device"].Text,
                FirstBackoff = TimeSpan.FromMilliseconds(20),
                LongestBackoff = TimeSpan.FromMilliseconds(200),
            });
            isTimed = args["timed"].IsTrue;
            if (isTimed) return;
            client.On.Connected += player => Emit("connected", new { player });
            client.On.Disconnected += reason => Emit("disconnected", new { reason.Code, reason.Message });
            client.On.Failed += reason => Emit("failed", new { reason.Code, reason.Message });
            client.On.Loaded += copy => Emit("loaded", Describe(copy));
            client.On.Changed += changes => Emit("changed", changes);
            client.On.Hole += hole => Emit("hole", hole);
            client.On.Stale += topic => Emit("stale", new { topic });
            client.On.Fresh += topic => Emit("fresh", new { topic });
            client.On.Ended += (topic, reason) => Emit("ended", new { topic, reason.Code });
        }

        Task<string> AskForToken()
        {
            token = new TaskCompletionSource<string>();
            Emit("needToken", new { });
            return token.Task;
        }

        void Emit(string name, object fields)
        {
            var shown = (Dictionary<string, object>)Report.Of(fields);
            shown["event"] = name;
            Print(new Json(shown));
        }

        void Print(Json line)
        {
            if (Thread.CurrentThread != gameThread) Environment.FailFast("a callback ran off the game's thread");
            Output.WriteLine(line.ToString());
        }
    }
}
